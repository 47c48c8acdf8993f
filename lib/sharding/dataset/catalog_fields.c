/* Recognises the fields of a table list by name, and parses and validates their values. */
#include "sharding/dataset/catalog_fields.h"

#include "core/json_writer.h"
#include "core/number.h"
#include "core/utf8.h"
#include "sharding/plan/spelling.h"

#include <ctype.h>
#include <string.h>

/* A carried field's first name is its key in records. */
static const char *const aliases[AS_FIELD_FIRST_BIN][13] = {
    [AS_FIELD_NAME] = {"name", "table", "table_name", "feature", "feature_name"},
    [AS_FIELD_ROWS] = {"rows", "row", "num_embeddings", "num_rows", "n_rows", "row_count",
                       "hash_size", "vocab_size", "cardinality", "vocabulary_size",
                       "hash_bucket_size", "input_dim"},
    [AS_FIELD_DIM] = {"dim", "dims", "embedding_dim", "emb_dim", "dimension", "width", "embed_dim",
                      "embedding_dimension", "embedding_size", "output_dim"},
    [AS_FIELD_POOLING_FACTOR] = {"pooling_factor", "pf", "avg_pooling_factor",
                                 "mean_pooling_factor", "multi_hot_size", "bag_size"},
    [AS_FIELD_DTYPE] = {"dtype", "data_type", "weights_precision"},
    [AS_FIELD_POOLING] = {"pooling", "pooling_mode", "pooling_type"},
    [AS_FIELD_OPTIMIZER] = {"optimizer"},
    [AS_FIELD_WEIGHTED] = {"weighted", "is_weighted"},
    [AS_FIELD_ROWS_INFERRED] = {"rows_inferred"},
    [AS_FIELD_DIM_DRAWN] = {"dim_drawn"},
    [AS_FIELD_BINS] = {"bins"},
    [AS_FIELD_INDEX] = {"index", "id"},
    [AS_FIELD_UNUSED] = {"", "mapping"},
    [AS_FIELD_MODULE] = {"module", "module_path"},
    [AS_FIELD_EMBEDDING_NAME] = {"embedding_name"},
    [AS_FIELD_BATCH_SIZE] = {"batch_size"},
    [AS_FIELD_BINS_BATCH_SIZE] = {"bins_batch_size"},
    [AS_FIELD_FIRST_PRECISION] = {"forward_precision"},
    {"backward_precision"},
    {"reduce_scatter_forward_precision"},
    {"reduce_scatter_backward_precision"},
    [AS_FIELD_MANAGED_COLLISION] = {"managed_collision"},
    [AS_FIELD_FEATURE_PROCESSED] = {"feature_processed"},
    [AS_FIELD_EXTRA_ROW_BYTES] = {"extra_row_bytes"},
    [AS_FIELD_PIN_DEVICE] = {"pin_device"},
    [AS_FIELD_MIN_PARTITION] = {"min_partition"},
    [AS_FIELD_CACHE_LOAD_FACTOR] = {"cache_load_factor"},
    [AS_FIELD_CACHE_DTYPE] = {"cache_dtype", "cache_precision"},
    [AS_FIELD_SHARDING_TYPES] = {"sharding_types", "sharding_type"},
    [AS_FIELD_COMPUTE_KERNELS] = {"compute_kernels", "compute_kernel"},
    [AS_FIELD_MISS_RATES] = {"miss_rates"},
};

enum as_catalog_field as_catalog_field_find(const char *key)
{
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

static bool is_stored(enum as_catalog_field field)
{
    return field != AS_FIELD_INDEX && field != AS_FIELD_UNUSED && field != AS_FIELD_UNKNOWN;
}

bool as_catalog_field_mark_seen(enum as_catalog_field field, const char *key, uint64_t *seen,
                                struct as_error *err)
{
    if (is_stored(field) && *seen >> field & 1)
        return as_fail(err, AS_BAD_INPUT, "\"%.60s\" repeats another column under a second name",
                       key);
    *seen |= (uint64_t)1 << field;
    return true;
}

/* Carried fields */

/* The names may have any separator, and the brackets and quotes of a list in JSON or Python. */
static bool emit_set(const char *text, const char *key, const char *const *names,
                     const char *member, struct as_strbuf *out, struct as_error *err)
{
    static const char separators[] = " \t\n,;|+[](){}<>:'\"";
    unsigned set = 0;
    for (size_t length; *(text += strspn(text, separators)); text += length) {
        char name[128];
        int bit;
        length = strcspn(text, separators);
        snprintf(name, sizeof name, "%.*s", (int)length, text);
        if (!as_parse_spelling(name, key, names, &bit, err))
            return false;
        set |= 1U << bit;
    }
    if (!set)
        return true;
    as_json_begin(out, member, '[');
    for (int bit = 0; names[bit]; bit++)
        if (set >> bit & 1)
            as_json_put_string(out, NULL, names[bit]);
    as_json_end(out, ']');
    return true;
}

static bool emit_json(const char *text, const char *key, const char *member, struct as_strbuf *out,
                      struct as_error *err)
{
    cJSON *value = as_json_parse(text, strlen(text), &(int64_t){0}, err);
    if (!value)
        return as_fail_at(err, "%s", key);
    char *compact = cJSON_PrintUnformatted(value);
    if (compact)
        as_json_put_raw(out, member, compact, strlen(compact));
    out->failed |= !compact;
    cJSON_free(compact);
    cJSON_Delete(value);
    return true;
}

/* Writes the field as a record holds it, or nothing if the text states no more than the default. */
static bool emit_carried(enum as_catalog_field field, const char *key, const char *text,
                         struct as_strbuf *out, struct as_error *err)
{
    const char *member = aliases[field][0];
    bool is_set;
    int dtype;
    int64_t integer;
    double real;
    switch (field) {
    case AS_FIELD_MANAGED_COLLISION:
    case AS_FIELD_FEATURE_PROCESSED:
        if (!as_cell_bool(text, key, &is_set, err))
            return false;
        if (is_set)
            as_json_put_bool(out, member, true);
        return true;
    case AS_FIELD_PIN_DEVICE:
    case AS_FIELD_MIN_PARTITION:
        if (!as_cell_int(text, key, 0, AS_MAX_EXACT, &integer, err))
            return false;
        as_json_put_int(out, member, integer);
        return true;
    case AS_FIELD_CACHE_DTYPE:
        if (!as_parse_spelling(text, key, as_dtype_names, &dtype, err))
            return false;
        as_json_put_string(out, member, as_dtype_names[dtype]);
        return true;
    case AS_FIELD_SHARDING_TYPES:
        return emit_set(text, key, as_sharding_names, member, out, err);
    case AS_FIELD_COMPUTE_KERNELS:
        return emit_set(text, key, as_compute_kernel_names, member, out, err);
    case AS_FIELD_MISS_RATES:
        return emit_json(text, key, member, out, err);
    default:
        if (!as_cell_real(text, key, 0, AS_MAX_EXACT, &real, err))
            return false;
        as_json_put_real(out, member, real);
        return true;
    }
}

static bool carry(struct as_catalog *catalog, enum as_catalog_field field, const char *key,
                  const char *text, struct as_error *err)
{
    const char **slot =
        &catalog->tables[catalog->count - 1].carried[field - AS_FIELD_FIRST_CARRIED];
    struct as_strbuf json = {0};
    const bool ok = emit_carried(field, key, text, &json, err) && as_strbuf_ok(&json, err) &&
                    (json.length == 0 ||
                     (*slot = as_mem_arena_copy(&catalog->arena, json.data, json.length, err)));
    as_strbuf_free(&json);
    return ok;
}

/* All fields */

static bool copy_name(struct as_catalog *catalog, const char *text, const char **name,
                      struct as_error *err)
{
    if (!as_utf8_valid(text))
        return as_fail(err, AS_BAD_INPUT, "the name is not UTF-8; save the file as UTF-8");
    return (*name = as_mem_arena_copy(&catalog->arena, text, strlen(text), err)) != NULL;
}

bool as_catalog_field_set(struct as_catalog *catalog, enum as_catalog_field field, const char *key,
                          const char *text, uint64_t *seen, struct as_error *err)
{
    struct as_table_config *table = &catalog->tables[catalog->count - 1];
    struct as_table_settings *settings = &table->settings;
    bool weighted;
    /* Plain "pooling" may name either the mode or the pooling factor. */
    if (field == AS_FIELD_POOLING && isdigit((unsigned char)*text) &&
        as_column_name_equal(key, "pooling"))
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
    if (field >= AS_FIELD_FIRST_BIN)
        return as_cell_real(text, key, 0, 1, &table->feature.bins[field - AS_FIELD_FIRST_BIN], err);
    if (field >= AS_FIELD_FIRST_CARRIED)
        return carry(catalog, field, key, text, err);
    if (field >= AS_FIELD_FIRST_PRECISION)
        return as_parse_spelling(text, key, as_precision_names,
                                 &settings->precisions[field - AS_FIELD_FIRST_PRECISION], err);

    switch (field) {
    case AS_FIELD_NAME:
        return copy_name(catalog, text, &table->feature.name, err);
    case AS_FIELD_MODULE:
        return copy_name(catalog, text, &table->module, err);
    case AS_FIELD_EMBEDDING_NAME:
        return copy_name(catalog, text, &table->embedding_name, err);
    case AS_FIELD_ROWS:
        return as_cell_int(text, key, 0, AS_MAX_ROWS, &table->rows, err);
    case AS_FIELD_DIM:
        return as_cell_int(text, key, 1, AS_MAX_DIM, &table->dim, err);
    case AS_FIELD_BATCH_SIZE:
        return as_cell_int(text, key, 1, AS_MAX_BATCH, &table->batch_size, err);
    case AS_FIELD_BINS_BATCH_SIZE:
        return as_cell_int(text, key, 1, AS_MAX_BATCH, &table->bins_batch_size, err);
    case AS_FIELD_POOLING_FACTOR:
        table->has_pooling_factor = true;
        return as_cell_real(text, key, 0, AS_MAX_POOLING, &table->feature.pooling_factor, err);
    case AS_FIELD_DTYPE:
        return as_parse_spelling(text, key, as_table_dtype_names, &settings->dtype, err);
    case AS_FIELD_POOLING:
        return as_parse_spelling(text, key, as_pooling_names, &settings->pooling, err);
    case AS_FIELD_OPTIMIZER:
        return as_parse_spelling(text, key, as_optimizer_names, &settings->optimizer, err);
    case AS_FIELD_WEIGHTED:
        if (!as_cell_bool(text, key, &weighted, err))
            return false;
        settings->weighted = weighted;
        return true;
    case AS_FIELD_ROWS_INFERRED:
        return as_cell_bool(text, key, &table->rows_inferred, err);
    case AS_FIELD_DIM_DRAWN:
        return as_cell_bool(text, key, &table->dim_drawn, err);
    default:
        return as_fail(err, AS_BAD_INPUT,
                       "bins must be a JSON array; or use columns bin_0 to bin_16");
    }
}

/* Validation */

/* The reader of records knows the attributes' ranges, and which of them go together. */
static bool check_attributes(struct as_table_config table, struct as_error *err)
{
    static const char label[] = "table 0: ";
    struct as_strbuf text = {0};
    struct as_task task = {0};
    table.settings.optimizer = AS_UNSET; /* as_catalog_check compares it with the other tables */
    as_strbuf_puts(&text, "{\"tables\":[{\"rows\":1,\"dim\":1");
    as_table_config_emit_attributes(&table, &text);
    as_strbuf_puts(&text, "}]}");
    cJSON *record =
        as_strbuf_ok(&text, err) ? as_json_parse(text.data, text.length, &(int64_t){0}, err) : NULL;
    const bool ok = record && as_task_read(&task, record, NULL, err);
    if (!ok && strncmp(err->message, label, strlen(label)) == 0)
        memmove(err->message, err->message + strlen(label), sizeof err->message - strlen(label));
    as_task_free(&task);
    cJSON_Delete(record);
    as_strbuf_free(&text);
    return ok;
}

bool as_catalog_check_last(const struct as_catalog *catalog, struct as_error *err)
{
    const struct as_table_config *table = &catalog->tables[catalog->count - 1];
    bool is_plain = table->settings.pooling != AS_UNPOOLED;
    for (size_t i = 0; i < AS_CARRIED_FIELDS; i++)
        is_plain &= !table->carried[i];
    if (table->rows < 0 && !catalog->may_lack_rows)
        return as_fail(err, AS_BAD_INPUT, "its rows are missing (rows, row or num_embeddings)");
    if (table->rows == 0 && table->feature.pooling_factor > 0)
        return as_fail(err, AS_BAD_INPUT, "it has no rows, so its pooling factor must be 0");
    return as_bins_check(table->feature.bins, err) && (is_plain || check_attributes(*table, err));
}

bool as_catalog_check(struct as_catalog *catalog, const char *name, struct as_error *err)
{
    bool trains = false, is_inference = catalog->is_inference;
    if (catalog->count == 0)
        return as_fail(err, AS_BAD_INPUT, "%s lists no tables", name);
    for (struct as_table_config *t = catalog->tables; t < catalog->tables + catalog->count; t++) {
        trains |= t->settings.optimizer != AS_UNSET;
        is_inference |= t->settings.dtype >= AS_INT8;
        if (!t->bins_batch_size && !catalog->bins_batch_size)
            t->bins_batch_size = t->batch_size;
    }
    if (trains && is_inference)
        return as_fail(err, AS_BAD_INPUT,
                       "%s: a table has an optimizer, but a list with \"inference\" or with "
                       "quantized tables is not trained",
                       name);
    return as_catalog_link(catalog, err) || as_fail_at(err, "%s", name);
}
