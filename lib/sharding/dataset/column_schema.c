#include "sharding/dataset/column_schema.h"

#include "core/emit.h"
#include "core/number.h"
#include "sharding/dataset/folder.h"

#include <string.h>

static const char *const hash_names[] = {"fnv1a64-splitmix", NULL};
static const char *const rule_names[] = {"vocabulary", "hash", NULL}; /* by is_hashed */

/* Writing */

void as_log_dialect_emit(struct as_log_dialect dialect, struct as_text *out)
{
    as_emit_bool(out, "header", dialect.has_header);
    as_emit_string(out, "delimiter", (char[]){dialect.delimiter, '\0'});
    as_emit_string(out, "value_separator", (char[]){dialect.separator, '\0'});
    as_emit_string(out, "hash", hash_names[0]);
}

static struct as_numeral tensor_name(size_t number)
{
    struct as_numeral name;
    snprintf(name.text, sizeof name.text, "hashes.%zu", number);
    return name;
}

void as_column_schema_emit_mapping(struct as_text *out, const char *key, size_t position,
                          const struct as_vocabulary *vocabulary, size_t number)
{
    as_emit_open(out, key, '{');
    as_emit_int(out, "column", (int64_t)position);
    as_emit_string(out, "rule", rule_names[vocabulary->is_hashed]);
    if (vocabulary->is_hashed)
        as_emit_int(out, "modulus", vocabulary->cap);
    else
        as_emit_string(out, "tensor", tensor_name(number).text);
    as_emit_close(out, '}');
}

bool as_column_schema_add_tensor(struct as_safetensors_writer *writer, const struct as_vocabulary *vocabulary,
                           size_t number, struct as_error *err)
{
    const struct as_numeral name = tensor_name(number);
    const struct as_tensor hashes = {
        name.text, AS_U64, 1, {(int64_t)vocabulary->count}, vocabulary->hashes};
    return vocabulary->is_hashed || as_safetensors_add(writer, &hashes, err);
}

static bool shares_with_previous(const struct as_mapping *mapping, size_t c)
{
    return c > 0 &&
           as_vocabulary_equal(&mapping->columns[c].vocabulary, &mapping->columns[c - 1].vocabulary);
}

static void emit_mapping(const struct as_mapping *mapping, struct as_text *out)
{
    as_emit_open(out, NULL, '{');
    as_emit_open(out, "log", '{');
    as_log_dialect_emit(mapping->dialect, out);
    as_emit_string(out, "label_column", mapping->label_column);
    as_emit_string(out, "dense_columns", mapping->dense_columns);
    as_emit_close(out, '}');
    as_emit_open(out, "tables", '[');
    for (size_t c = 0, owner = 0; c < mapping->ncolumns; c++) {
        const struct as_schema_column *column = &mapping->columns[c];
        owner = shares_with_previous(mapping, c) ? owner : c;
        as_emit_open(out, NULL, '{');
        as_emit_string(out, "name", column->name);
        as_column_schema_emit_mapping(out, "mapping", column->position, &column->vocabulary, owner);
        as_emit_close(out, '}');
    }
    as_emit_close(out, ']');
    as_emit_close(out, '}');
}

bool as_column_schema_save(const struct as_mapping *mapping, const char *path, struct as_error *err)
{
    struct as_safetensors_writer writer;
    struct as_text json = {0};
    struct as_file file;
    if (!as_file_create(&file, path, err))
        return false;
    emit_mapping(mapping, &json);
    /* Escaping may double the JSON, and each tensor allowed for brings over 64 bytes of header. */
    as_safetensors_begin(&writer, &file, AS_VOCABULARY_KIND, AS_VOCABULARY_VERSION,
                     (int64_t)(mapping->ncolumns + 2 * json.length / 64));
    as_safetensors_add_metadata(&writer, "mapping", as_text_string(&json));
    bool ok = as_text_ok(&json, err);
    for (size_t c = 0; ok && c < mapping->ncolumns; c++)
        ok = shares_with_previous(mapping, c) ||
             as_column_schema_add_tensor(&writer, &mapping->columns[c].vocabulary, c, err);
    ok = ok && as_safetensors_finish(&writer, err) && as_file_commit(&file, err);
    as_safetensors_writer_free(&writer);
    as_text_free(&json);
    as_file_discard(&file);
    return ok;
}

/* Reading */

static bool read_log(struct as_mapping *m, const cJSON *log, struct as_error *err)
{
    const char *delimiter = "", *separator = "|";
    int hash;
    bool ok = as_json_choice(log, "hash", hash_names, &hash, err) &&
              as_json_bool(log, "header", &m->dialect.has_header, err) &&
              as_json_string(log, "delimiter", &delimiter, err) &&
              as_json_string(log, "value_separator", &separator, err) &&
              as_json_keep_string(log, "label_column", &m->pool, &m->label_column, err) &&
              as_json_keep_string(log, "dense_columns", &m->pool, &m->dense_columns, err);
    m->dialect.delimiter = *delimiter;
    m->dialect.separator = *separator;
    return ok;
}

static bool read_rule(const struct as_mapping *m, const cJSON *json,
                      struct as_vocabulary *vocabulary, struct as_error *err)
{
    const char *name = NULL;
    int rule = 0;
    if (!as_json_require(json, "rule", err) ||
        !as_json_choice(json, "rule", rule_names, &rule, err))
        return false;
    if ((vocabulary->is_hashed = rule == 1))
        return as_json_require(json, "modulus", err) &&
               as_json_int(json, "modulus", 1, AS_BAGS_MAX_ROWS, &vocabulary->cap, err);
    if (!as_json_require(json, "tensor", err) || !as_json_string(json, "tensor", &name, err))
        return false;
    const struct as_tensor *hashes = as_safetensors_get(m->vocabularies, name, AS_U64, 1, err);
    if (!hashes)
        return as_fail_at(err, "its vocabularies");
    vocabulary->hashes = (uint64_t *)hashes->data;
    vocabulary->count = (size_t)hashes->shape[0];
    return true;
}

static bool read_mapping(struct as_mapping *m, const cJSON *json, struct as_error *err)
{
    const cJSON *tables = NULL, *table;
    if (!as_json_check_format(json, 1, err) || !as_json_require(json, "log", err) ||
        !read_log(m, as_json_get(json, "log"), err) || !as_json_require(json, "tables", err) ||
        !as_json_array(json, "tables", -1, &tables, err) ||
        !AS_POOL_NEW(&m->pool, m->columns, cJSON_GetArraySize(tables), err))
        return false;
    cJSON_ArrayForEach (table, tables) {
        struct as_schema_column *column = &m->columns[m->ncolumns++];
        if (!as_json_require(table, "name", err) || !as_json_require(table, "mapping", err) ||
            !as_json_keep_string(table, "name", &m->pool, &column->name, err) ||
            !read_rule(m, as_json_get(table, "mapping"), &column->vocabulary, err))
            return as_fail_at(err, "table %zu", m->ncolumns - 1);
    }
    return m->ncolumns > 0 || as_fail(err, AS_BAD_INPUT, "it lists no tables");
}

/* The JSON is from the file at `path`. */
static bool parse_mapping(struct as_mapping *m, const char *text, const char *path,
                          struct as_error *err)
{
    int64_t lines_before;
    cJSON *json = as_json_parse(text, strlen(text), &lines_before, err);
    bool ok = json && read_mapping(m, json, err) &&
              (m->path = as_pool_copy(&m->pool, path, strlen(path), err));
    cJSON_Delete(json);
    return ok || as_fail_at(err, "%s", path);
}

static bool open_vocabularies(struct as_mapping *m, const char *path, struct as_error *err)
{
    m->vocabularies = as_safetensors_open(path, AS_VOCABULARY_KIND, AS_VOCABULARY_VERSION, err);
    return m->vocabularies != NULL;
}

bool as_column_schema_load(struct as_mapping *mapping, const char *path, struct as_error *err)
{
    *mapping = (struct as_mapping){0};
    if (!open_vocabularies(mapping, path, err))
        return false;
    const char *json = as_safetensors_metadata(mapping->vocabularies, "mapping");
    return json ? parse_mapping(mapping, json, path, err)
                : as_fail(err, AS_BAD_INPUT, "%s holds vocabularies, but not whose they are", path);
}

static bool is_from_a_log(const char *catalog_path)
{
    struct as_catalog catalog = {0};
    struct as_error unreadable;
    bool is = as_catalog_load(&catalog, catalog_path, NULL, &unreadable) && catalog.source &&
              strcmp(catalog.source, "log") == 0;
    as_catalog_free(&catalog);
    return is;
}

bool as_column_schema_load_folder(struct as_mapping *mapping, const char *folder,
                            const struct as_observer *observer, struct as_error *err)
{
    char catalog[PATH_MAX], vocabularies[PATH_MAX];
    struct as_input input = {0};
    struct as_text text = {0};
    *mapping = (struct as_mapping){0};
    if (!as_folder_check_complete(folder, err) ||
        !as_path_join(catalog, folder, AS_CATALOG_FILE, err) ||
        !as_path_join(vocabularies, folder, AS_VOCABULARY_FILE, err))
        return false;
    if (!as_path_exists(catalog) || !as_path_exists(vocabularies)) {
        if (!as_path_exists(catalog) || is_from_a_log(catalog))
            as_notice(observer, "the plan's %s has gone, so values are mapped to rows afresh",
                      !as_path_exists(folder)   ? folder
                      : as_path_exists(catalog) ? vocabularies
                                                : catalog);
        return true;
    }
    bool ok = open_vocabularies(mapping, vocabularies, err) &&
              as_input_open(&input, catalog, err) && as_input_expect_text(&input, err) &&
              as_input_slurp(&input, AS_GIB, &text, err) &&
              parse_mapping(mapping, as_text_string(&text), catalog, err);
    as_input_close(&input);
    as_text_free(&text);
    return ok;
}

void as_column_schema_free(struct as_mapping *mapping)
{
    as_safetensors_close(mapping->vocabularies);
    as_pool_clear(&mapping->pool);
    *mapping = (struct as_mapping){0};
}
