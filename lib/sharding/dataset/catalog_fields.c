/* Recognises the fields of a table list by name, and parses and validates their values. */
#include "sharding/dataset/catalog_fields.h"

#include "core/names.h"
#include "core/number.h"
#include "core/strbuf.h"
#include "core/utf8.h"

#include <ctype.h>
#include <string.h>

enum as_catalog_field as_catalog_field_find(const char *key)
{
    static const char *const aliases[AS_FIELD_FIRST_BIN][10] = {
        [AS_FIELD_NAME] = {"name", "table", "table_name", "feature", "feature_name"},
        [AS_FIELD_ROWS] = {"rows", "row", "num_embeddings", "num_rows", "n_rows", "row_count",
                           "hash_size", "vocab_size", "cardinality"},
        [AS_FIELD_DIM] = {"dim", "dims", "embedding_dim", "emb_dim", "dimension", "width"},
        [AS_FIELD_POOLING_FACTOR] = {"pooling_factor", "pf", "avg_pooling_factor",
                                     "mean_pooling_factor", "multi_hot_size", "bag_size"},
        [AS_FIELD_DTYPE] = {"dtype", "data_type"},
        [AS_FIELD_POOLING] = {"pooling", "pooling_mode"},
        [AS_FIELD_OPTIMIZER] = {"optimizer"},
        [AS_FIELD_WEIGHTED] = {"weighted", "is_weighted"},
        [AS_FIELD_ROWS_INFERRED] = {"rows_inferred"},
        [AS_FIELD_DIM_DRAWN] = {"dim_drawn"},
        [AS_FIELD_BINS] = {"bins"},
        [AS_FIELD_INDEX] = {"index", "id"},
        [AS_FIELD_UNUSED] = {"", "mapping"},
    };
    char bin[16];
    if (tolower((unsigned char)*key) == 'b')
        for (int k = 0; k < AS_BINS; k++)
            if (snprintf(bin, sizeof bin, "bin%d", k) && as_column_name_equal(key, bin))
                return AS_FIELD_FIRST_BIN + (enum as_catalog_field)k;
    for (enum as_catalog_field field = AS_FIELD_NAME; field < AS_FIELD_FIRST_BIN; field++)
        if (as_column_name_in(key, aliases[field]))
            return field;
    return AS_FIELD_UNKNOWN;
}

static bool parse_loose_choice(const char *text, const char *what, const char *const *choices,
                               int *out, struct as_error *err)
{
    for (int i = 0; choices[i]; i++)
        if (as_column_name_equal(text, choices[i]))
            text = choices[i];
    return as_parse_choice(text, what, choices, out, err);
}

static bool is_stored(enum as_catalog_field field)
{
    return field != AS_FIELD_INDEX && field != AS_FIELD_UNUSED && field != AS_FIELD_UNKNOWN;
}

bool as_catalog_field_mark_seen(enum as_catalog_field field, const char *key, uint32_t *seen,
                                struct as_error *err)
{
    if (is_stored(field) && *seen >> field & 1)
        return as_fail(err, AS_BAD_INPUT, "\"%.60s\" repeats another column under a second name",
                       key);
    *seen |= 1U << field;
    return true;
}

bool as_catalog_field_set(struct as_catalog *catalog, enum as_catalog_field field, const char *key,
                          const char *text, uint32_t *seen, struct as_error *err)
{
    struct as_table_config *table = &catalog->tables[catalog->count - 1];
    bool weighted;
    /* "pooling" may name either the mode or the pooling factor. */
    if (field == AS_FIELD_POOLING && isdigit((unsigned char)*text))
        field = AS_FIELD_POOLING_FACTOR;
    if (field == AS_FIELD_INDEX)
        catalog->is_reordered |= strcmp(text, as_real((double)table->feature.id).text) != 0;
    if (!is_stored(field))
        return true;
    if (!as_catalog_field_mark_seen(field, key, seen, err))
        return false;
    const bool may_be_empty =
        field != AS_FIELD_ROWS && field != AS_FIELD_DIM && field != AS_FIELD_POOLING_FACTOR;
    if (*text == '\0' && may_be_empty)
        return true;

    switch (field) {
    case AS_FIELD_NAME:
        if (!as_utf8_valid(text))
            return as_fail(err, AS_BAD_INPUT, "the name is not UTF-8; save the file as UTF-8");
        return (table->feature.name =
                    as_mem_arena_copy(&catalog->arena, text, strlen(text), err)) != NULL;
    case AS_FIELD_ROWS:
        return as_cell_int(text, key, 0, AS_MAX_ROWS, &table->rows, err);
    case AS_FIELD_DIM:
        return as_cell_int(text, key, 1, AS_MAX_DIM, &table->dim, err);
    case AS_FIELD_POOLING_FACTOR:
        table->has_pooling_factor = true;
        return as_cell_real(text, key, 0, AS_MAX_POOLING, &table->feature.pooling_factor, err);
    case AS_FIELD_DTYPE:
        text = as_column_name_equal(text, "float16")   ? "fp16"
               : as_column_name_equal(text, "float32") ? "fp32"
                                                       : text;
        return parse_loose_choice(text, key, as_dtype_names, &table->settings.dtype, err);
    case AS_FIELD_POOLING:
        return parse_loose_choice(text, key, as_pooling_names, &table->settings.pooling, err);
    case AS_FIELD_OPTIMIZER:
        return parse_loose_choice(text, key, as_optimizer_names, &table->settings.optimizer, err);
    case AS_FIELD_WEIGHTED:
        if (!as_cell_bool(text, key, &weighted, err))
            return false;
        table->settings.weighted = weighted;
        return true;
    case AS_FIELD_ROWS_INFERRED:
        return as_cell_bool(text, key, &table->rows_inferred, err);
    case AS_FIELD_DIM_DRAWN:
        return as_cell_bool(text, key, &table->dim_drawn, err);
    case AS_FIELD_BINS:
        return as_fail(err, AS_BAD_INPUT,
                       "bins must be a JSON array; or use columns bin_0 to bin_16");
    default:
        return as_cell_real(text, key, 0, 1, &table->feature.bins[field - AS_FIELD_FIRST_BIN], err);
    }
}

bool as_table_config_check(const struct as_table_config *table, struct as_error *err)
{
    if (table->rows < 0)
        return as_fail(err, AS_BAD_INPUT, "its rows are missing (rows, row or num_embeddings)");
    if (table->rows == 0 && table->feature.pooling_factor > 0)
        return as_fail(err, AS_BAD_INPUT, "it has no rows, so its pooling factor must be 0");
    return as_bins_check(table->feature.bins, err);
}

bool as_catalog_check(struct as_catalog *catalog, const char *name, struct as_error *err)
{
    const char **names;
    size_t count = 0;
    if (catalog->count == 0)
        return as_fail(err, AS_BAD_INPUT, "%s lists no tables", name);
    if (!AS_ARENA_NEW(&catalog->arena, names, catalog->count, err))
        return false;
    for (size_t i = 0; i < catalog->count; i++)
        if (catalog->tables[i].feature.name)
            names[count++] = catalog->tables[i].feature.name;
    const char *duplicate = as_names_duplicate(names, count);
    return !duplicate ||
           as_fail(err, AS_BAD_INPUT, "%s: two tables are named \"%.80s\"", name, duplicate);
}
