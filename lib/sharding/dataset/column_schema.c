/* Saves and loads column schemas, as JSON and a safetensors file of vocabularies. */
#include "sharding/dataset/column_schema.h"

#include "core/json_writer.h"
#include "core/number.h"
#include "core/utf8.h"
#include "sharding/dataset/folder.h"
#include "sharding/dataset/log_values.h"

#include <string.h>

static const char *const hash_names[] = {"fnv1a64-splitmix", NULL};
static const char *const rule_names[] = {"vocabulary", "hash", "row", NULL};
enum { VOCABULARY_RULE, HASH_RULE, ROW_RULE };

#define OPEN_SEPARATOR "auto"

uint32_t as_schema_column_rows(const struct as_schema_column *column, const char *cell,
                               uint32_t *rows)
{
    struct as_cell_values values = as_cell_values_begin(cell, column->separator.mark);
    values.has_row_ids = column->vocabulary.has_row_ids;
    for (struct as_value_key key; as_cell_values_next(&values, &key);)
        *rows++ = as_vocabulary_row(&column->vocabulary, key);
    return values.count;
}

/* Writing */

void as_log_dialect_emit(struct as_log_dialect dialect, struct as_strbuf *out)
{
    as_json_put_bool(out, "header", dialect.has_header);
    as_json_put_string(out, "delimiter", (char[]){dialect.delimiter, '\0'});
    as_json_put_string(out, "value_separator", (char[]){dialect.default_separator, '\0'});
    as_json_put_string(out, "hash", hash_names[0]);
    if (dialect.headings.count == 0)
        return;
    as_json_begin(out, "columns", '[');
    for (char **name = dialect.headings.items;
         name < dialect.headings.items + dialect.headings.count; name++)
        as_json_put_string(out, NULL, as_utf8_valid(*name) ? *name : ""); /* which is not in use */
    as_json_end(out, ']');
}

static struct as_numstr tensor_name(const char *stem, size_t number)
{
    struct as_numstr name;
    snprintf(name.text, sizeof name.text, "%s.%zu", stem, number);
    return name;
}

void as_column_schema_emit_mapping(struct as_strbuf *out, const char *key,
                                   const struct as_schema_column *column, size_t number)
{
    const struct as_vocabulary *vocabulary = &column->vocabulary;
    as_json_begin(out, key, '{');
    as_json_put_int(out, "column", (int64_t)column->position);
    as_json_put_string(out, "value_separator",
                       column->separator.state == AS_SEPARATOR_OPEN
                           ? OPEN_SEPARATOR
                           : (char[]){column->separator.mark, '\0'});
    as_json_put_string(out, "rule",
                       rule_names[vocabulary->has_row_ids ? ROW_RULE
                                  : vocabulary->is_hashed ? HASH_RULE
                                                          : VOCABULARY_RULE]);
    if (vocabulary->is_hashed)
        as_json_put_int(out, "modulus", vocabulary->max_rows);
    else
        as_json_put_string(out, "tensor", tensor_name("hashes", number).text);
    if (vocabulary->aliases.count > 0)
        as_json_put_string(out, "aliases", tensor_name("aliases", number).text);
    if (vocabulary->is_hashed && !vocabulary->has_row_ids && !vocabulary->hashes_exact_text)
        as_json_put_bool(out, "plain", true);
    as_json_end(out, '}');
}

bool as_column_schema_add_tensors(struct as_safetensors_writer *writer,
                                  const struct as_vocabulary *vocabulary, size_t number,
                                  struct as_error *err)
{
    return vocabulary->is_hashed ||
           (as_safetensors_add_vector(writer, tensor_name("hashes", number).text, AS_U64,
                                      vocabulary->count, vocabulary->hashes, err) &&
            as_aliases_save(&vocabulary->aliases, writer, tensor_name("aliases", number).text,
                            err));
}

static bool shares_with_previous(const struct as_column_schema *schema, size_t c)
{
    return c > 0 &&
           as_vocabulary_equal(&schema->columns[c].vocabulary, &schema->columns[c - 1].vocabulary);
}

static void emit_schema(const struct as_column_schema *schema, struct as_strbuf *out)
{
    as_json_begin(out, NULL, '{');
    as_json_begin(out, "log", '{');
    as_log_dialect_emit(schema->dialect, out);
    as_json_put_string(out, "label_column", schema->label_column);
    as_json_put_string(out, "dense_columns", schema->dense_columns);
    as_json_end(out, '}');
    as_json_begin(out, "tables", '[');
    for (size_t c = 0, owner = 0; c < schema->ncolumns; c++) {
        const struct as_schema_column *column = &schema->columns[c];
        owner = shares_with_previous(schema, c) ? owner : c;
        as_json_begin(out, NULL, '{');
        as_json_put_string(out, "name", column->name);
        as_column_schema_emit_mapping(out, "mapping", column, owner);
        as_json_end(out, '}');
    }
    as_json_end(out, ']');
    as_json_end(out, '}');
}

bool as_column_schema_save(const struct as_column_schema *schema, const char *path,
                           struct as_error *err)
{
    struct as_safetensors_writer writer;
    struct as_strbuf json = {0};
    struct as_file file;
    if (!as_file_create(&file, path, err))
        return false;
    emit_schema(schema, &json);
    /* The header must also hold the JSON, which escaping may double. Each tensor that is reserved
     * adds over 64 bytes of header. */
    as_safetensors_begin(&writer, &file, AS_VOCABULARY_KIND, AS_VOCABULARY_VERSION,
                         (int64_t)(2 * schema->ncolumns + 2 * json.length / 64));
    as_safetensors_add_metadata(&writer, "mapping", as_strbuf_cstr(&json));
    bool ok = as_strbuf_ok(&json, err);
    for (size_t c = 0; ok && c < schema->ncolumns; c++)
        ok = shares_with_previous(schema, c) ||
             as_column_schema_add_tensors(&writer, &schema->columns[c].vocabulary, c, err);
    ok = ok && as_safetensors_finish(&writer, err) && as_file_commit(&file, err);
    as_safetensors_writer_free(&writer);
    as_strbuf_free(&json);
    as_file_discard(&file);
    return ok;
}

/* Reading */

static bool read_dialect(struct as_log_dialect *dialect, const cJSON *log, struct as_error *err)
{
    const char *delimiter = "", *separator = "|";
    int hash;
    if (!as_json_choice(log, "hash", hash_names, &hash, err) ||
        !as_json_bool(log, "header", &dialect->has_header, err))
        return false;
    if (!as_json_string(log, "delimiter", &delimiter, err) ||
        !as_json_string(log, "value_separator", &separator, err))
        return false;
    dialect->delimiter = *delimiter;
    dialect->default_separator = *separator;
    return true;
}

static bool read_headings(struct as_column_schema *schema, const cJSON *log, struct as_error *err)
{
    struct as_list *headings = &schema->dialect.headings;
    const cJSON *names = NULL, *name;
    if (!as_json_array(log, "columns", -1, &names, err) ||
        !AS_ARENA_NEW(&schema->arena, headings->items, cJSON_GetArraySize(names), err))
        return false;
    cJSON_ArrayForEach (name, names) {
        if (!cJSON_IsString(name))
            return as_fail(err, AS_BAD_INPUT, "the log's columns must be strings");
        if (!(headings->items[headings->count++] =
                  as_mem_arena_format(&schema->arena, err, "%s", name->valuestring)))
            return false;
    }
    return true;
}

static bool read_log(struct as_column_schema *schema, const cJSON *log, struct as_error *err)
{
    return read_dialect(&schema->dialect, log, err) && read_headings(schema, log, err) &&
           as_json_int(log, "max_rows", 1, AS_MAX_ROWS, &schema->max_rows, err) &&
           as_json_copy_string(log, "label_column", &schema->arena, &schema->label_column, err) &&
           as_json_copy_string(log, "dense_columns", &schema->arena, &schema->dense_columns, err);
}

static bool read_mapping(const struct as_column_schema *schema, const cJSON *json,
                         struct as_vocabulary *vocabulary, struct as_error *err)
{
    const char *name = NULL, *aliases = NULL;
    int rule = 0;
    bool is_plain = false;
    if (!as_json_require(json, "rule", err) ||
        !as_json_choice(json, "rule", rule_names, &rule, err) ||
        !as_json_bool(json, "plain", &is_plain, err))
        return false;
    vocabulary->hashes_exact_text = rule == HASH_RULE && !is_plain;
    vocabulary->has_row_ids = rule == ROW_RULE;
    if ((vocabulary->is_hashed = rule != VOCABULARY_RULE))
        return as_json_require(json, "modulus", err) &&
               as_json_int(json, "modulus", 1, AS_BAGS_MAX_ROWS, &vocabulary->max_rows, err);
    if (!as_json_require(json, "tensor", err) || !as_json_string(json, "tensor", &name, err) ||
        !as_json_string(json, "aliases", &aliases, err))
        return false;
    const struct as_tensor *hashes = as_safetensors_get(schema->vocabularies, name, AS_U64, 1, err);
    if (!hashes ||
        (aliases && !as_aliases_load(&vocabulary->aliases, schema->vocabularies, aliases, err)))
        return as_fail_at(err, "its vocabularies");
    vocabulary->hashes = (uint64_t *)hashes->data;
    vocabulary->count = (size_t)hashes->shape[0];
    return true;
}

static bool read_column(struct as_column_schema *schema, const cJSON *table, struct as_error *err)
{
    struct as_schema_column *column = &schema->columns[schema->ncolumns++];
    if (!as_json_require(table, "name", err) || !as_json_require(table, "mapping", err))
        return false;
    const cJSON *mapping = as_json_get(table, "mapping");
    const char *separator = (char[]){schema->dialect.default_separator, '\0'};
    if (!as_json_string(mapping, "value_separator", &separator, err))
        return false;
    column->separator = strcmp(separator, OPEN_SEPARATOR) == 0
                            ? as_value_separator_choose(NULL, NULL, NULL)
                            : (struct as_value_separator){.mark = *separator};
    return as_json_copy_string(table, "name", &schema->arena, &column->name, err) &&
           read_mapping(schema, mapping, &column->vocabulary, err);
}

static bool read_schema(struct as_column_schema *schema, const cJSON *json, struct as_error *err)
{
    const cJSON *tables = NULL, *table;
    if (!as_json_check_format(json, 1, err))
        return false;
    if (!as_json_require(json, "log", err) || !read_log(schema, as_json_get(json, "log"), err))
        return false;
    if (!as_json_require(json, "tables", err) || !as_json_array(json, "tables", -1, &tables, err))
        return false;
    if (!AS_ARENA_NEW(&schema->arena, schema->columns, cJSON_GetArraySize(tables), err))
        return false;
    cJSON_ArrayForEach (table, tables)
        if (!read_column(schema, table, err))
            return as_fail_at(err, "table %zu", schema->ncolumns - 1);
    return schema->ncolumns > 0 || as_fail(err, AS_BAD_INPUT, "it lists no tables");
}

/* `path` is the file that the JSON came from. */
static bool parse_schema(struct as_column_schema *schema, const char *text, const char *path,
                         struct as_error *err)
{
    int64_t lines_before;
    cJSON *json = as_json_parse(text, strlen(text), &lines_before, err);
    bool ok = json && read_schema(schema, json, err) &&
              (schema->path = as_mem_arena_copy(&schema->arena, path, strlen(path), err));
    cJSON_Delete(json);
    return ok || as_fail_at(err, "%s", path);
}

static bool open_vocabularies(struct as_column_schema *schema, const char *path,
                              struct as_error *err)
{
    schema->vocabularies =
        as_safetensors_open(path, AS_VOCABULARY_KIND, AS_VOCABULARY_VERSION, err);
    return schema->vocabularies != NULL;
}

bool as_column_schema_load(struct as_column_schema *schema, const char *path, struct as_error *err)
{
    *schema = (struct as_column_schema){0};
    if (!open_vocabularies(schema, path, err))
        return false;
    const char *json = as_safetensors_metadata(schema->vocabularies, "mapping");
    return json ? parse_schema(schema, json, path, err)
                : as_fail(err, AS_BAD_INPUT,
                          "%s holds vocabularies, but does not say which columns they are for",
                          path);
}

static bool is_from_a_log(const char *catalog_path)
{
    struct as_catalog catalog = {0};
    struct as_error unreadable;
    bool is_log = as_catalog_load(&catalog, catalog_path, NULL, &unreadable) && catalog.source &&
                  strcmp(catalog.source, "log") == 0;
    as_catalog_free(&catalog);
    return is_log;
}

bool as_column_schema_load_folder(struct as_column_schema *schema, const char *folder,
                                  const struct as_observer *observer, struct as_error *err)
{
    char catalog[PATH_MAX], vocabularies[PATH_MAX];
    struct as_strbuf text = {0};
    *schema = (struct as_column_schema){0};
    if (!as_folder_check_complete(folder, err) ||
        !as_path_join(catalog, folder, AS_CATALOG_FILE, err) ||
        !as_path_join(vocabularies, folder, AS_VOCABULARY_FILE, err))
        return false;
    if (!as_path_exists(catalog) || !as_path_exists(vocabularies)) {
        if (!as_path_exists(catalog) || is_from_a_log(catalog))
            as_warn(observer, "the plan's %s has gone, so values are mapped to rows afresh",
                    !as_path_exists(folder)   ? folder
                    : as_path_exists(catalog) ? vocabularies
                                              : catalog);
        return true;
    }
    bool ok = open_vocabularies(schema, vocabularies, err) &&
              as_input_read_text(catalog, AS_GIB, &text, err) &&
              parse_schema(schema, as_strbuf_cstr(&text), catalog, err);
    as_strbuf_free(&text);
    return ok;
}

void as_column_schema_free(struct as_column_schema *schema)
{
    as_safetensors_close(schema->vocabularies);
    as_mem_arena_clear(&schema->arena);
    *schema = (struct as_column_schema){0};
}
