#include "sharding/dataset/catalog.h"

#include "core/emit.h"

#include <stdlib.h>
#include <string.h>

struct as_table_config *as_catalog_add(struct as_catalog *catalog, const char *name,
                                  struct as_error *err)
{
    if (catalog->count == AS_MAX_TABLES) {
        as_error_set(err, AS_TOO_LARGE, "there are more tables than the limit of %d",
                     AS_MAX_TABLES);
        return NULL;
    }
    struct as_table_config *all =
        as_grow(catalog->listings, &catalog->capacity, catalog->count + 1, sizeof *all, err);
    if (!all)
        return NULL;
    catalog->listings = all;
    if (name && !(name = as_pool_copy(&catalog->pool, name, strlen(name), err)))
        return NULL;
    all[catalog->count] = (struct as_table_config){
        .feature = {name, (int64_t)catalog->count, .pooling_factor = 1},
        .rows = -1,
        .traits = as_traits_unstated(),
    };
    return &all[catalog->count++];
}

void as_catalog_free(struct as_catalog *catalog)
{
    free(catalog->listings);
    as_pool_clear(&catalog->pool);
    *catalog = (struct as_catalog){0};
}

static bool find_header(struct as_csv_reader *reader, struct as_error *err)
{
    enum as_next next = AS_NEXT_ITEM;
    for (int row = 0; row <= AS_CSV_MAX_TITLE_ROWS && next == AS_NEXT_ITEM; row++)
        if ((next = as_csv_next_row(reader, err)) == AS_NEXT_ITEM && as_catalog_is_header(reader))
            return true;
    return next != AS_NEXT_FAILED && as_fail(err, AS_BAD_INPUT,
                                             "%s is no table list, which is JSON or has a header "
                                             "like name,rows,dim,pooling_factor",
                                             reader->input->name);
}

bool as_catalog_load(struct as_catalog *catalog, const char *path,
                     const struct as_observer *observer, struct as_error *err)
{
    struct as_input input;
    struct as_csv_reader reader = {&input, .observer = observer};
    bool is_json = false;
    bool ok = as_input_open(&input, path, err) && as_catalog_is_json(&input, &is_json, err) &&
              (is_json ? as_catalog_read_json(catalog, &input, observer, err)
                       : find_header(&reader, err) &&
                             as_catalog_read_csv(catalog, &reader, observer, err));
    as_csv_reader_free(&reader);
    as_input_close(&input);
    return ok;
}

void as_table_config_emit_attributes(const struct as_table_config *listing, struct as_text *out)
{
    as_traits_emit(listing->traits, out);
    if (listing->rows_inferred)
        as_emit_bool(out, "rows_inferred", true);
    if (listing->dim_drawn)
        as_emit_bool(out, "dim_drawn", true);
}

static void emit_listing(const struct as_table_config *listing, struct as_text *out)
{
    const struct as_feature *feature = &listing->feature;
    as_emit_open(out, NULL, '{');
    as_emit_int(out, "index", feature->id);
    if (feature->name)
        as_emit_string(out, "name", feature->name);
    as_emit_int(out, "row", listing->rows);
    as_emit_int(out, "dim", listing->dim);
    if (listing->has_pooling_factor)
        as_emit_real(out, "pooling_factor", feature->pooling_factor);
    for (int k = 0; feature->bins_batch_size > 0 && k < AS_BINS; k++) {
        char key[16];
        snprintf(key, sizeof key, "bin_%d", k);
        as_emit_real(out, key, feature->bins[k]);
    }
    as_table_config_emit_attributes(listing, out);
    if (listing->mapping)
        as_emit_raw(out, "mapping", listing->mapping, strlen(listing->mapping));
    as_emit_close(out, '}');
}

void as_catalog_emit(const struct as_catalog *catalog, struct as_text *out)
{
    as_emit_open(out, NULL, '{');
    as_emit_int(out, "format", AS_CATALOG_FORMAT);
    as_emit_string(out, "source", catalog->source);
    as_emit_int(out, "batch_size", catalog->batch_size);
    as_emit_int(out, "bins_batch_size", catalog->bins_batch_size);
    if (catalog->fingerprint)
        as_emit_string(out, "trace_fingerprint", catalog->fingerprint);
    if (catalog->log)
        as_emit_raw(out, "log", catalog->log, strlen(catalog->log));
    as_emit_open(out, "tables", '[');
    for (size_t i = 0; i < catalog->count; i++) {
        as_emit_line_break(out);
        emit_listing(&catalog->listings[i], out);
    }
    as_text_puts(out, "\n]}\n");
}
