/* Reads, validates and writes the task of a record. */
#include "sharding/plan/task.h"

#include "core/json_writer.h"
#include "core/names.h"
#include "core/number.h"
#include "core/random.h"
#include "core/record.h"

#include <math.h>
#include <string.h>

const char *const as_dtype_names[] = {"fp16", "fp32", NULL};
const char *const as_pooling_names[] = {"sum", "mean", NULL};

const char *const as_sharding_names[] = {
    "table_wise",     "column_wise", "table_column_wise", "row_wise",
    "table_row_wise", "grid_shard",  "data_parallel",     NULL,
};

struct as_table_settings as_table_settings_unset(void)
{
    return (struct as_table_settings){
        .dtype = AS_UNSET, .pooling = AS_UNSET, .optimizer = AS_UNSET, .weighted = AS_UNSET};
}

bool as_table_settings_read(const cJSON *object, struct as_table_settings *settings,
                            struct as_error *err)
{
    bool weighted = false;
    if (!as_json_bool(object, "weighted", &weighted, err))
        return false;
    if (as_json_get(object, "weighted"))
        settings->weighted = weighted;
    return as_json_choice(object, "dtype", as_dtype_names, &settings->dtype, err) &&
           as_json_choice(object, "pooling", as_pooling_names, &settings->pooling, err) &&
           as_json_choice(object, "optimizer", as_optimizer_names, &settings->optimizer, err);
}

void as_table_settings_emit(struct as_table_settings settings, struct as_strbuf *out)
{
    if (settings.dtype != AS_UNSET)
        as_json_put_string(out, "dtype", as_dtype_names[settings.dtype]);
    if (settings.pooling != AS_UNSET)
        as_json_put_string(out, "pooling", as_pooling_names[settings.pooling]);
    if (settings.weighted != AS_UNSET)
        as_json_put_bool(out, "weighted", settings.weighted);
    if (settings.optimizer != AS_UNSET)
        as_json_put_string(out, "optimizer", as_optimizer_names[settings.optimizer]);
}

double as_bins_total(const double bins[AS_BINS])
{
    double total = 0;
    for (int k = 0; k < AS_BINS; k++)
        total += bins[k];
    return total;
}

bool as_bins_check(const double bins[AS_BINS], struct as_error *err)
{
    double total = as_bins_total(bins); /* values rounded to two decimals are a little off */
    return total == 0 || fabs(total - 1) <= 0.05 ||
           as_fail(err, AS_BAD_INPUT,
                   "the bins add up to %g; as shares of the distinct ids they must add up to 1",
                   total);
}

static void emit_table(const struct as_table *table, struct as_strbuf *out)
{
    const struct as_feature *first = table->features, *end = first + table->nfeatures;
    if (table->name)
        as_json_put_string(out, "name", table->name);
    as_json_put_int(out, "rows", table->rows);
    as_json_put_int(out, "dim", table->dim);
    if (table->pooling == AS_MEAN)
        as_json_put_string(out, "pooling", as_pooling_names[AS_MEAN]);
    if (table->weighted)
        as_json_put_bool(out, "weighted", true);
    if (table->nfeatures == 1 && as_hash_string(0, first->name) == as_hash_string(0, table->name)) {
        as_json_put_real(out, "pooling_factor", first->pooling_factor);
        return;
    }
    as_json_begin(out, "features", '[');
    for (const struct as_feature *f = first; f < end; f++) {
        as_json_begin(out, NULL, '{');
        if (f->name)
            as_json_put_string(out, "name", f->name);
        as_json_put_real(out, "pooling_factor", f->pooling_factor);
        as_json_end(out, '}');
    }
    as_json_end(out, ']');
}

void as_tables_emit(const struct as_table *tables, size_t count, struct as_strbuf *out)
{
    as_json_begin(out, "tables", '[');
    for (size_t t = 0; t < count; t++) {
        as_json_begin(out, NULL, '{');
        emit_table(&tables[t], out);
        as_json_end(out, '}');
    }
    as_json_end(out, ']');
}

size_t as_task_features(const struct as_task *task)
{
    size_t count = 0;
    for (size_t t = 0; t < task->ntables; t++)
        count += task->tables[t].nfeatures;
    return count;
}

double as_table_pooling_factor(const struct as_table *table)
{
    double total = 0;
    for (size_t f = 0; f < table->nfeatures; f++)
        total += table->features[f].pooling_factor;
    return total;
}

struct as_label as_table_label(const struct as_task *task, size_t position)
{
    const struct as_table *table = &task->tables[position];
    struct as_label label;
    if (table->name)
        snprintf(label.text, sizeof label.text, "table %zu (%.80s)", position, table->name);
    else if (table->nfeatures == 1 && table->features->id >= 0)
        snprintf(label.text, sizeof label.text, "table %zu (id %" PRId64 ")", position,
                 table->features->id);
    else
        snprintf(label.text, sizeof label.text, "table %zu", position);
    return label;
}

/* The defaults that tables inherit from their task, and what is collected while reading them. */
struct task_reader {
    struct as_task *task;
    struct as_table_settings settings;
    const struct as_observer *observer;
    int64_t bins_batch_size;
    size_t defaulted;       /* features without a pooling factor */
    size_t first_defaulted; /* the table of the first one */
};

/* Unknown fields pass through, but one that is close to a known name is probably a typo. */
static void warn_of_typos(const cJSON *object, const struct as_observer *observer)
{
    /* clang-format off */
    static const char *const known[] = {
        "rows", "dim", "pooling_factor", "bins", "id", "name", "dtype", "pooling", "weighted",
        "optimizer", "features", "batch_size", "bins_batch_size", "data_dir", "cost_ms",
        "pin_device", "sharding_types", "dense_bytes"};
    /* clang-format on */
    const cJSON *member;
    cJSON_ArrayForEach (member, object) {
        const char *suggestion = NULL;
        size_t k = 0;
        while (k < AS_COUNT(known) && strcmp(member->string, known[k]) != 0)
            k++;
        for (size_t i = 0; k == AS_COUNT(known) && i < k; i++)
            if (as_name_distance(member->string, known[i]) >= 0 && !as_json_get(object, known[i]))
                suggestion = known[i];
        if (suggestion)
            as_warn(observer, "the field \"%.60s\" is not used; did you mean \"%s\"?",
                    member->string, suggestion);
    }
}

static bool read_feature(struct task_reader *r, const cJSON *json, struct as_feature *feature,
                         struct as_error *err)
{
    const cJSON *bins = NULL;
    feature->id = -1;
    feature->pooling_factor = 1;
    if (!as_json_copy_string(json, "name", &r->task->arena, &feature->name, err) ||
        !as_json_int(json, "id", 0, AS_MAX_EXACT, &feature->id, err) ||
        !as_json_real(json, "pooling_factor", 0, AS_MAX_POOLING, &feature->pooling_factor, err) ||
        !as_json_int(json, "bins_batch_size", 1, AS_MAX_BATCH, &feature->bins_batch_size, err) ||
        !as_json_array(json, "bins", AS_BINS, &bins, err))
        return false;
    if (!as_json_get(json, "pooling_factor") && r->defaulted++ == 0)
        r->first_defaulted = r->task->ntables - 1;

    return as_json_to_reals(bins, "a bin", 0, 1, feature->bins, err) &&
           as_bins_check(feature->bins, err);
}

static bool read_features(struct task_reader *r, const cJSON *json, struct as_table *table,
                          struct as_error *err)
{
    const cJSON *features = NULL, *item;
    int64_t bins_batch_size = r->bins_batch_size;
    if (!as_json_array(json, "features", -1, &features, err) ||
        !as_json_int(json, "bins_batch_size", 1, AS_MAX_BATCH, &bins_batch_size, err) ||
        !AS_ARENA_NEW(&r->task->arena, table->features, features ? cJSON_GetArraySize(features) : 1,
                      err))
        return false;
    if (!features) {
        table->features->bins_batch_size = bins_batch_size;
        return read_feature(r, json, &table->features[table->nfeatures++], err);
    }
    if (!features->child)
        return as_fail(err, AS_BAD_INPUT, "features is empty; list at least one, or leave it out");
    cJSON_ArrayForEach (item, features) {
        struct as_feature *feature = &table->features[table->nfeatures++];
        feature->bins_batch_size = bins_batch_size;
        if (!as_json_is_object(item, "it", err) || !read_feature(r, item, feature, err))
            return as_fail_at(err, "feature %zu", table->nfeatures - 1);
    }
    return true;
}

static bool read_planner_fields(const cJSON *json, struct as_table *table, struct as_error *err)
{
    const cJSON *types = NULL, *item;
    table->has_cost = as_json_get(json, "cost_ms") != NULL;
    table->is_pinned = as_json_get(json, "pin_device") != NULL;
    if (!as_json_real(json, "cost_ms", 0, 1e9, &table->cost_ms, err) ||
        !as_json_int(json, "pin_device", 0, AS_MAX_DEVICES, &table->pin_device, err) ||
        !as_json_array(json, "sharding_types", -1, &types, err))
        return false;
    cJSON_ArrayForEach (item, types) {
        int type;
        if (!as_json_to_choice(item, "a sharding type", as_sharding_names, &type, err))
            return false;
        table->types |= AS_TYPE(type);
    }
    return !types || table->types || as_fail(err, AS_BAD_INPUT, "sharding_types is empty");
}

static bool read_shape(const cJSON *json, struct as_table *table, struct as_error *err)
{
    return as_json_require(json, "rows", err) && as_json_require(json, "dim", err) &&
           as_json_int(json, "rows", 0, AS_MAX_ROWS, &table->rows, err) &&
           as_json_int(json, "dim", 1, AS_MAX_DIM, &table->dim, err);
}

static bool read_table(struct task_reader *r, const cJSON *json, struct as_table *table,
                       struct as_error *err)
{
    struct as_table_settings settings = r->settings;
    if (!as_json_is_object(json, "it", err))
        return false;
    warn_of_typos(json, r->observer);
    if (!as_json_copy_string(json, "name", &r->task->arena, &table->name, err) ||
        !read_shape(json, table, err))
        return false;
    if (!as_table_settings_read(json, &settings, err) || !read_features(r, json, table, err) ||
        !read_planner_fields(json, table, err))
        return false;
    table->dtype = settings.dtype == AS_FP32 ? AS_FP32 : AS_FP16;
    table->pooling = settings.pooling == AS_MEAN ? AS_MEAN : AS_SUM;
    table->optimizer =
        settings.optimizer == AS_UNSET ? AS_SGD : (enum as_optimizer)settings.optimizer;
    table->weighted = settings.weighted == true;
    table->has_optimizer = settings.optimizer != AS_UNSET;
    r->task->trains |= table->has_optimizer;
    return table->rows > 0 || as_table_pooling_factor(table) == 0 ||
           as_fail(err, AS_BAD_INPUT, "it has no rows, so its pooling_factor must be 0");
}

static bool check_names(struct as_task *task, struct as_error *err)
{
    const char **names;
    size_t count = 0;
    if (!AS_ARENA_NEW(&task->arena, names, task->ntables, err))
        return false;
    for (size_t t = 0; t < task->ntables; t++)
        if (task->tables[t].name)
            names[count++] = task->tables[t].name;
    const char *duplicate = as_names_duplicate(names, count);
    return !duplicate ||
           as_fail(err, AS_BAD_INPUT,
                   "two tables are named \"%.80s\"; names must differ within a task", duplicate);
}

static uint64_t hash_content(const struct as_task *task)
{
    uint64_t hash = as_hash((uint64_t)task->batch_size, task->trains);
    for (const struct as_table *t = task->tables; t < task->tables + task->ntables; t++) {
        const int64_t fields[] = {t->rows, t->dim, t->dtype, t->pooling, t->optimizer, t->weighted};
        hash = as_hash_string(hash, t->name);
        for (size_t i = 0; i < AS_COUNT(fields); i++)
            hash = as_hash(hash, (uint64_t)fields[i]);
        for (const struct as_feature *f = t->features; f < t->features + t->nfeatures; f++) {
            hash = as_hash(as_hash_string(hash, f->name), (uint64_t)f->id);
            hash = as_hash(as_hash_real(hash, f->pooling_factor), (uint64_t)f->bins_batch_size);
            for (int k = 0; k < AS_BINS; k++)
                hash = as_hash_real(hash, f->bins[k]);
        }
    }
    return hash;
}

static bool read_task_fields(struct task_reader *r, const cJSON *record, struct as_error *err)
{
    struct as_task *task = r->task;
    return as_json_int(record, "batch_size", 1, AS_MAX_BATCH, &task->batch_size, err) &&
           as_json_int(record, "dense_bytes", 0, AS_MAX_EXACT, &task->dense_bytes, err) &&
           as_json_copy_string(record, "data_dir", &task->arena, &task->data_dir, err) &&
           as_json_copy_string(record, "trace_fingerprint", &task->arena, &task->trace_fingerprint,
                               err) &&
           as_table_settings_read(record, &r->settings, err);
}

bool as_task_read(struct as_task *task, const cJSON *record, const struct as_observer *observer,
                  struct as_error *err)
{
    static const char *const kinds[] = {"tables", NULL};
    struct task_reader r = {
        .task = task, .settings = as_table_settings_unset(), .observer = observer};
    const cJSON *tables = NULL, *item;
    int kind;
    *task = (struct as_task){.batch_size = AS_DEFAULT_BATCH};
    if (!as_json_check_format(record, AS_RECORD_FORMAT, err) ||
        !as_json_choice(record, "kind", kinds, &kind, err))
        return false;
    if (!as_json_require(record, "tables", err) ||
        !as_json_array(record, "tables", -1, &tables, err) || !read_task_fields(&r, record, err))
        return false;

    warn_of_typos(record, observer);
    int count = cJSON_GetArraySize(tables);
    if (count < 1 || count > AS_MAX_TABLES)
        return as_fail(err, AS_BAD_INPUT, "the task has %d tables; it must have 1 to %d", count,
                       AS_MAX_TABLES);
    r.bins_batch_size = task->batch_size;
    if (!as_json_int(record, "bins_batch_size", 1, AS_MAX_BATCH, &r.bins_batch_size, err) ||
        !AS_ARENA_NEW(&task->arena, task->tables, count, err))
        return false;
    cJSON_ArrayForEach (item, tables)
        if (!read_table(&r, item, &task->tables[task->ntables++], err))
            return as_fail_at(err, "%s", as_table_label(task, task->ntables - 1).text);

    if (r.defaulted > 0)
        as_warn(observer, "%s%s no pooling_factor; assuming 1 id per sample",
                as_table_label(task, r.first_defaulted).text,
                r.defaulted > 1 ? " and others have" : " has");
    task->content = hash_content(task);
    return check_names(task, err);
}

void as_task_free(struct as_task *task)
{
    as_mem_arena_clear(&task->arena);
    *task = (struct as_task){0};
}
