/* Builds a catalog, loads one from a path, and writes one as table_configs.json. */
#include "sharding/dataset/catalog.h"

#include "core/hash_index.h"
#include "core/json_writer.h"
#include "core/random.h"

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
    if (!AS_GROW(catalog->tables, catalog->capacity, catalog->count + 1, err))
        return NULL;
    if (name && !(name = as_mem_arena_copy(&catalog->arena, name, strlen(name), err)))
        return NULL;
    catalog->tables[catalog->count] = (struct as_table_config){
        .feature = {.name = name, .id = (int64_t)catalog->count, .pooling_factor = 1},
        .first = catalog->count,
        .rows = -1,
        .settings = as_table_settings_unset(),
    };
    return &catalog->tables[catalog->count++];
}

void as_catalog_free(struct as_catalog *catalog)
{
    free(catalog->tables);
    as_mem_arena_clear(&catalog->arena);
    *catalog = (struct as_catalog){0};
}

static bool is_same_table(const struct as_table_config *a, const struct as_table_config *b)
{
    struct as_strbuf x = {0}, y = {0};
    as_table_config_emit_attributes(a, &x);
    as_table_config_emit_attributes(b, &y);
    const bool is_same = a->rows == b->rows && a->dim == b->dim &&
                         strcmp(as_strbuf_cstr(&x), as_strbuf_cstr(&y)) == 0;
    as_strbuf_free(&x);
    as_strbuf_free(&y);
    return is_same;
}

struct catalog_linker {
    struct as_hash_index features, tables;
    size_t *last; /* each table's latest entry, by the table's number in that index */
};

static bool link_entry(struct as_catalog *catalog, size_t position, struct catalog_linker *linker,
                       struct as_error *err)
{
    struct as_table_config *entry = &catalog->tables[position];
    const char *name = as_table_config_name(entry), *feature = entry->feature.name;
    const uint64_t module = as_hash_string(0, entry->module);
    const size_t nfeatures = linker->features.count, ntables = linker->tables.count;
    uint32_t number = 0;
    entry->first = position;
    entry->next = 0;
    if (!name)
        return true;
    if ((feature &&
         !as_hash_index_put(&linker->features, as_hash_string(module, feature), &number, err)) ||
        !as_hash_index_put(&linker->tables, as_hash_string(module, name), &number, err))
        return false;
    if (feature && linker->features.count == nfeatures)
        return as_fail(err, AS_BAD_INPUT,
                       "two tables are named \"%.80s\"; names must differ within a module",
                       feature);
    if (number < ntables) {
        struct as_table_config *previous = &catalog->tables[linker->last[number]];
        if (entry->rows < 0 || !is_same_table(previous, entry))
            return as_fail(err, AS_BAD_INPUT,
                           "tables %zu and %zu are both features of \"%.80s\", so they must state "
                           "the same rows, dim and settings",
                           linker->last[number], position, name);
        entry->first = previous->first;
        previous->next = position;
    }
    linker->last[number] = position;
    return true;
}

bool as_catalog_link(struct as_catalog *catalog, struct as_error *err)
{
    struct catalog_linker linker = {0};
    bool ok = AS_NEW(linker.last, catalog->count, err);
    for (size_t i = 0; ok && i < catalog->count; i++)
        ok = link_entry(catalog, i, &linker, err);
    as_hash_index_free(&linker.features);
    as_hash_index_free(&linker.tables);
    free(linker.last);
    return ok;
}

size_t as_table_config_find_column(const struct as_table_config *table, struct as_list columns)
{
    const char *name = table->feature.name;
    char stem[128];
    if (!name)
        return columns.count;
    const size_t length = strlen(name), prefix = strncmp(name, "t_", 2) == 0 ? 2 : 0,
                 suffix = length > 4 + prefix && strcmp(name + length - 4, "_emb") == 0 ? 4 : 0;
    snprintf(stem, sizeof stem, "%.*s", (int)(length - prefix - suffix), name + prefix);
    for (int pass = 0; pass < 3; pass++)
        for (size_t c = 0; c < columns.count; c++)
            if (pass == 0 ? strcmp(name, columns.items[c]) == 0
                          : as_column_name_equal(pass == 1 ? name : stem, columns.items[c]))
                return c;
    return columns.count;
}

static bool find_header(struct as_csv_reader *reader, struct as_error *err)
{
    enum as_next next = AS_NEXT_ITEM;
    for (int row = 0; row <= AS_CSV_MAX_TITLE_ROWS && next == AS_NEXT_ITEM; row++)
        if ((next = as_csv_next_row(reader, err)) == AS_NEXT_ITEM && as_catalog_is_header(reader))
            return true;
    if (next == AS_NEXT_FAILED)
        return false;
    return as_fail(
        err, AS_BAD_INPUT,
        "%s is not a table list, which is JSON or has a header like name,rows,dim,pooling_factor",
        reader->input->name);
}

static bool read_any(struct as_catalog *catalog, struct as_input *input,
                     const struct as_observer *observer, struct as_error *err)
{
    bool is_json;
    if (!as_catalog_is_json(input, &is_json, err))
        return false;
    if (is_json)
        return as_catalog_read_json(catalog, input, observer, err);
    struct as_csv_reader reader = {.input = input, .observer = observer};
    const bool ok =
        find_header(&reader, err) && as_catalog_read_csv(catalog, &reader, observer, err);
    as_csv_reader_free(&reader);
    return ok;
}

bool as_catalog_load(struct as_catalog *catalog, const char *path,
                     const struct as_observer *observer, struct as_error *err)
{
    struct as_input input;
    const bool ok = as_input_open(&input, path, err) && read_any(catalog, &input, observer, err);
    as_input_close(&input);
    return ok;
}

void as_table_config_emit_attributes(const struct as_table_config *table, struct as_strbuf *out)
{
    if (table->module)
        as_json_put_string(out, "module", table->module);
    as_table_settings_emit(table->settings, out);
    for (size_t i = 0; i < AS_CARRIED_FIELDS; i++)
        if (table->carried[i])
            as_json_put_raw(out, NULL, table->carried[i], strlen(table->carried[i]));
    if (table->rows_inferred)
        as_json_put_bool(out, "rows_inferred", true);
    if (table->dim_drawn)
        as_json_put_bool(out, "dim_drawn", true);
}

void as_table_config_emit_batch_sizes(const struct as_table_config *table, struct as_strbuf *out)
{
    if (table->batch_size)
        as_json_put_int(out, "batch_size", table->batch_size);
    if (table->bins_batch_size)
        as_json_put_int(out, "bins_batch_size", table->bins_batch_size);
}

static void emit_table(const struct as_table_config *table, struct as_strbuf *out)
{
    const struct as_feature *feature = &table->feature;
    as_json_begin(out, NULL, '{');
    as_json_put_int(out, "index", feature->id);
    if (feature->name)
        as_json_put_string(out, "name", feature->name);
    if (table->embedding_name)
        as_json_put_string(out, "embedding_name", table->embedding_name);
    as_json_put_int(out, "row", table->rows);
    as_json_put_int(out, "dim", table->dim);
    if (table->has_pooling_factor)
        as_json_put_real(out, "pooling_factor", feature->pooling_factor);
    for (int k = 0; feature->bins_batch_size > 0 && k < AS_BINS; k++) {
        char key[16];
        snprintf(key, sizeof key, "bin_%d", k);
        as_json_put_real(out, key, feature->bins[k]);
    }
    as_table_config_emit_batch_sizes(table, out);
    as_table_config_emit_attributes(table, out);
    if (table->mapping)
        as_json_put_raw(out, "mapping", table->mapping, strlen(table->mapping));
    as_json_end(out, '}');
}

void as_catalog_emit(const struct as_catalog *catalog, struct as_strbuf *out)
{
    as_json_begin(out, NULL, '{');
    as_json_put_int(out, "format", AS_CATALOG_FORMAT);
    as_json_put_string(out, "source", catalog->source);
    as_json_put_int(out, "batch_size", catalog->batch_size);
    as_json_put_int(out, "bins_batch_size", catalog->bins_batch_size);
    if (catalog->is_inference)
        as_json_put_bool(out, "inference", true);
    if (catalog->fingerprint)
        as_json_put_string(out, "trace_fingerprint", catalog->fingerprint);
    if (catalog->log)
        as_json_put_raw(out, "log", catalog->log, strlen(catalog->log));
    as_json_begin(out, "tables", '[');
    for (size_t i = 0; i < catalog->count; i++) {
        as_json_put_newline(out);
        emit_table(&catalog->tables[i], out);
    }
    as_strbuf_puts(out, "\n]}\n");
}
