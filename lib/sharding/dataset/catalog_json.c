/* Reads a table list in JSON. */
#include "sharding/dataset/catalog_fields.h"

#include "core/framer.h"
#include "core/number.h"

#include <ctype.h>
#include <string.h>

struct catalog_json_reader {
    struct as_catalog *catalog;
    struct as_table_settings settings; /* defaults that the list states for all its tables */
    const char *name;
    const struct as_observer *observer;
};

static bool read_member(const struct catalog_json_reader *r, const cJSON *member, uint64_t *seen,
                        struct as_error *err)
{
    struct as_table_config *table = &r->catalog->tables[r->catalog->count - 1];
    enum as_catalog_field field = as_catalog_field_find(member->string);
    if (field == AS_FIELD_UNKNOWN && r->catalog->count == 1)
        as_warn(r->observer, "%s: the field \"%.60s\" is not used", r->name, member->string);
    if (field == AS_FIELD_UNKNOWN || field == AS_FIELD_UNUSED || cJSON_IsNull(member))
        return true;
    if (field == AS_FIELD_BINS && cJSON_IsArray(member)) {
        if (cJSON_GetArraySize(member) != AS_BINS)
            return as_fail(err, AS_BAD_INPUT, "bins must have %d shares", AS_BINS);
        return as_json_to_reals(member, "a bin", 0, 1, table->feature.bins, err);
    }
    if (field >= AS_FIELD_SHARDING_TYPES && field <= AS_FIELD_MISS_RATES && cJSON_IsArray(member)) {
        char *list = cJSON_PrintUnformatted(member);
        const bool ok =
            list ? as_catalog_field_set(r->catalog, field, member->string, list, seen, err)
                 : as_fail(err, AS_TOO_LARGE, "out of memory");
        cJSON_free(list);
        return ok;
    }
    if (cJSON_IsArray(member) || cJSON_IsObject(member)) {
        as_json_mismatch(member, member->string, "a single value", err);
        return false;
    }
    struct as_numstr number = as_real(member->valuedouble);
    const char *text = cJSON_IsString(member)   ? member->valuestring
                       : cJSON_IsNumber(member) ? number.text
                       : cJSON_IsTrue(member)   ? "true"
                                                : "false";
    return as_catalog_field_set(r->catalog, field, member->string, text, seen, err);
}

static bool read_table(const struct catalog_json_reader *r, const cJSON *object,
                       struct as_error *err)
{
    struct as_table_config *table = as_catalog_add(r->catalog, NULL, err);
    const cJSON *member;
    uint64_t seen = 0;
    if (!table)
        return false;
    table->settings = r->settings;
    bool ok = as_json_is_object(object, "it", err);
    if (ok && as_json_get(object, "features"))
        ok = as_fail(err, AS_BAD_INPUT,
                     "a list cannot hold \"features\"; give the record to as-plan, or list each "
                     "feature with the table's name as its embedding_name");
    cJSON_ArrayForEach (member, object)
        ok = ok && read_member(r, member, &seen, err);
    return (ok && as_catalog_check_last(r->catalog, err)) ||
           as_fail_at(err, "table %zu", r->catalog->count - 1);
}

static bool read_settings(struct catalog_json_reader *r, const cJSON *object, struct as_error *err)
{
    struct as_catalog *catalog = r->catalog;
    if (!as_json_check_format(object, AS_CATALOG_FORMAT, err) ||
        !as_table_settings_read(object, &r->settings, err) ||
        !as_json_bool(object, "inference", &catalog->is_inference, err))
        return false;
    if (!as_json_int(object, "batch_size", 1, AS_MAX_BATCH, &catalog->batch_size, err) ||
        !as_json_int(object, "bins_batch_size", 1, AS_MAX_BATCH, &catalog->bins_batch_size, err))
        return false;
    return as_json_copy_string(object, "source", &catalog->arena, &catalog->source, err) &&
           as_json_copy_string(object, "trace_fingerprint", &catalog->arena, &catalog->fingerprint,
                               err);
}

/* A top-level value is either one table, or an object with "tables" and the settings they share. */
static bool read_value(struct catalog_json_reader *r, const cJSON *value, struct as_error *err)
{
    const cJSON *tables = NULL, *item;
    if (!as_json_array(value, "tables", -1, &tables, err))
        return false;
    if (!tables)
        return read_table(r, value, err);
    if (r->catalog->count > 0)
        return as_fail(err, AS_BAD_INPUT, "a second list of tables starts here; give only one");
    if (!read_settings(r, value, err))
        return false;
    cJSON_ArrayForEach (item, tables)
        if (!read_table(r, item, err))
            return false;
    return true;
}

bool as_catalog_read_json(struct as_catalog *catalog, struct as_input *input,
                          const struct as_observer *observer, struct as_error *err)
{
    struct catalog_json_reader r = {
        .catalog = catalog,
        .settings = as_table_settings_unset(),
        .name = input->name,
        .observer = observer,
    };
    struct as_framer framer = {.input = input};
    struct as_frame frame;
    enum as_next next;
    while ((next = as_framer_next(&framer, &frame, err)) == AS_NEXT_ITEM) {
        int64_t lines_before = 0;
        if (frame.broken)
            as_error_set(err, AS_BAD_JSON, "%s", frame.broken);
        cJSON *value =
            frame.broken ? NULL : as_json_parse(frame.text, frame.length, &lines_before, err);
        bool ok = value && read_value(&r, value, err);
        cJSON_Delete(value);
        if (!ok && value)
            return as_fail_at(err, "%s", input->name);
        if (!ok)
            return as_fail_at(err, "%s:%" PRId64, input->name, frame.line + lines_before);
    }
    return next == AS_NEXT_END && as_catalog_check(catalog, input->name, err);
}

bool as_catalog_is_json(struct as_input *input, bool *is_json, struct as_error *err)
{
    if (!as_input_expect_text(input, err) || !as_input_fill(input, 4096, err))
        return false;
    const char *first = input->next;
    while (first < input->end && isspace((unsigned char)*first))
        first++;
    /* The last two are not JSON, but the JSON reader gives the best message for them. */
    static const char *const starts[] = {"{", "[", "//", "```json"};
    *is_json = false;
    for (size_t i = 0; i < AS_COUNT(starts); i++)
        *is_json |= (size_t)(input->end - first) >= strlen(starts[i]) &&
                    memcmp(first, starts[i], strlen(starts[i])) == 0;
    return true;
}
