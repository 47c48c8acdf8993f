#include "sharding/cost/measured_loads.h"

#include "core/number.h"
#include "core/stage.h"
#include "sharding/plan/latency.h"

#include <stdlib.h>
#include <string.h>

struct reading {
    struct as_measured_loads *samples;
    struct as_cost_model *model;
    const struct as_declared_setup *claims;
    struct as_stage stage;
    bool has_conditions;
};

/* One record's part. */
struct timing {
    struct as_task task;
    struct as_plan plan;
    struct as_conditions conditions;
    double *ms;
    uint64_t group;
};

/* Gives the parsed record a member that it lacks, so that the task is read with it. */
static void supply(cJSON *record, const char *key, cJSON *value)
{
    if (as_json_get(record, key)) {
        cJSON_Delete(value);
        return;
    }
    cJSON_DeleteItemFromObjectCaseSensitive(record, key); /* a null */
    cJSON_AddItemToObject(record, key, value);
}

void as_declared_setup_apply(const struct as_declared_setup *claims, cJSON *record)
{
    const cJSON *measured = as_json_get(record, "measured");
    const cJSON *batch = as_json_get(measured, "batch_size"),
                *dtype = as_json_get(measured, "dtype");
    if (cJSON_IsString(dtype) && strcmp(dtype->valuestring, "unknown") == 0)
        dtype = NULL;
    if (batch)
        supply(record, "batch_size", cJSON_Duplicate(batch, false));
    if (claims->batch_size)
        supply(record, "batch_size", cJSON_CreateNumber((double)claims->batch_size));
    if (dtype) /* where tables differ, those that state none have the default */
        supply(record, "dtype",
               cJSON_IsString(dtype) && strchr(dtype->valuestring, ',')
                   ? cJSON_CreateString(as_dtype_names[AS_FP16])
                   : cJSON_Duplicate(dtype, false));
    if (claims->dtype != AS_UNSTATED)
        supply(record, "dtype", cJSON_CreateString(as_dtype_names[claims->dtype]));
}

static bool states_dtype(const cJSON *record)
{
    const cJSON *table;
    cJSON_ArrayForEach (table, as_json_get(record, "tables"))
        if (!as_json_get(table, "dtype"))
            return as_json_get(record, "dtype") != NULL;
    return true;
}

/* A task that was edited after it was timed would teach the wrong times. */
static bool check_timed(const cJSON *measured, const struct as_task *task,
                        const struct as_conditions *work, struct as_error *err)
{
    const char *dtype = as_json_string_or(measured, "dtype", NULL);
    int64_t batch_size = task->batch_size;
    if (!as_json_int(measured, "batch_size", 1, AS_MAX_BATCH, &batch_size, err))
        return false;
    if (batch_size != task->batch_size)
        return as_fail(err, AS_BAD_INPUT,
                       "it was timed at batch %" PRId64 ", but the task has %" PRId64, batch_size,
                       task->batch_size);
    return !dtype || strcmp(dtype, "unknown") == 0 || strlen(dtype) > strlen("fp16") ||
           strcmp(dtype, work->values[AS_ON_DTYPE]) == 0 ||
           as_fail(err, AS_BAD_INPUT, "it was timed in %s, but the task has %s", dtype,
                   work->values[AS_ON_DTYPE]);
}

static bool read_timing(const struct reading *r, cJSON *record, struct timing *t,
                        struct as_error *err)
{
    const cJSON *measured = as_json_get(record, "measured");
    if (!measured)
        return as_fail(err, AS_BAD_INPUT,
                       "the record has no \"measured\"; pass it through as-measure first");
    as_declared_setup_apply(r->claims, record);
    if (!as_task_read(&t->task, record, r->stage.observer, err) ||
        !as_plan_read(&t->plan, &t->task, record, err) ||
        !AS_POOL_NEW(&t->plan.pool, t->ms, t->plan.ndevices, err))
        return false;
    if (!as_latencies_read(measured, t->plan.ndevices, t->ms, err) ||
        !as_conditions_read(&t->conditions, measured, err) ||
        !as_group_read(measured, &t->group, err))
        return as_fail_at(err, "measured");
    for (const struct as_shard *s = t->plan.shards; s < t->plan.shards + t->plan.nshards; s++)
        if (t->ms[s->device] < 1e-9 && as_range_size(s->cols) > 0)
            return as_fail(err, AS_BAD_INPUT, "measured: device %d holds %s, but took no time",
                           s->device, as_table_label(&t->task, s->table).text);
    /* Synthetic ids are scattered over the rows, whatever the planner had to assume. */
    for (size_t i = 0; as_json_says(measured, "indices", "synthetic") && i < t->plan.nshards; i++)
        t->plan.shards[i].id_share = 0;

    as_conditions_of_task(&t->conditions, &t->task);
    if (!check_timed(measured, &t->task, &t->conditions, err))
        return as_fail_at(err, "measured");
    if (!as_json_get(record, "batch_size"))
        as_conditions_set(&t->conditions, AS_ON_BATCH, NULL);
    if (!states_dtype(record))
        as_conditions_set(&t->conditions, AS_ON_DTYPE, NULL);
    return true;
}

static bool hold_to_claim(struct as_conditions *conditions, enum as_condition which,
                          const char *option, const char *claim, struct as_error *err)
{
    const char *stated = conditions->values[which];
    if (claim && !*stated)
        as_conditions_set(conditions, which, claim);
    else if (claim && strncmp(stated, claim, sizeof *conditions->values - 1) != 0)
        return as_fail(err, AS_BAD_INPUT, "%s is %s, but the record says %s", option, claim,
                       stated);
    return true;
}

static bool take_conditions(struct reading *r, struct timing *t, struct as_error *err)
{
    const struct as_declared_setup *c = r->claims;
    const struct as_numeral batch = as_real((double)c->batch_size);
    if (!hold_to_claim(&t->conditions, AS_ON_HARDWARE, "--hardware", c->hardware, err) ||
        !hold_to_claim(&t->conditions, AS_ON_BACKEND, "--backend", c->backend, err) ||
        !hold_to_claim(&t->conditions, AS_ON_BATCH, "--batch-size",
                       c->batch_size ? batch.text : NULL, err) ||
        !hold_to_claim(&t->conditions, AS_ON_DTYPE, "--dtype",
                       c->dtype == AS_UNSTATED ? NULL : as_dtype_names[c->dtype], err))
        return false;
    if (r->model->path) {
        as_cost_warn_mismatch(r->model, &t->task, &t->conditions, r->stage.observer);
    } else if (!r->has_conditions) {
        r->model->conditions = t->conditions;
        r->model->profiler.ignores_batch = !*t->conditions.values[AS_ON_BATCH];
        r->has_conditions = true;
    } else {
        return as_conditions_merge(&r->model->conditions, &t->conditions, err);
    }
    return true;
}

static void weigh(const struct timing *t, const struct as_shard *shard, double weights[AS_COST_PROXIES])
{
    const struct as_table *table = &t->task.tables[shard->table];
    const double rows = (double)as_range_size(shard->rows),
                 cols = (double)as_range_size(shard->cols);
    const double samples = (double)as_range_size(as_shard_samples(&t->task, &t->plan, shard));
    weights[AS_PROXY_DIM] += cols * (double)table->nfeatures;
    weights[AS_PROXY_SIZE] += rows * cols * (double)as_dtype_bytes(table->dtype);
    weights[AS_PROXY_LOOKUP] += cols * as_table_pooling_factor(table) * samples /
                             (double)t->task.batch_size * as_shard_id_share(&t->task, shard);
}

static bool add_loads(struct reading *r, const struct timing *t, struct as_error *err)
{
    struct as_measured_loads *s = r->samples;
    struct as_plan_features loads;
    struct as_measured_load *items =
        as_grow(s->items, &s->capacity, s->count + (size_t)t->plan.ndevices, sizeof *items, err);
    if (!items)
        return false;
    s->items = items;
    if (!as_cost_featurize(r->model, &t->task, &t->plan, &s->rows, &s->pool, &loads, err))
        return false;

    struct as_measured_load *devices = items + s->count;
    for (int d = 0; d < t->plan.ndevices; d++)
        devices[d] =
            (struct as_measured_load){loads.rows + loads.starts[d], loads.starts[d + 1] - loads.starts[d],
                               t->ms[d], .task = t->task.content, .group = t->group};
    for (size_t i = 0; i < t->plan.nshards; i++)
        weigh(t, &t->plan.shards[i], devices[t->plan.shards[i].device].weights);
    for (int d = 0; d < t->plan.ndevices; d++)
        if (devices[d].count > 0)
            items[s->count++] = devices[d];
    return true;
}

/* A record that cannot be read is left out. One that does not belong with the others ends it. */
static bool add_record(struct as_stage *stage, struct as_record *record, void *context, FILE *out,
                       struct as_error *err)
{
    struct reading *r = context;
    struct timing timing = {0};
    struct as_error why;
    bool ok = true;
    (void)out;
    if (!read_timing(r, record->json, &timing, &why))
        as_stage_fail(stage, record, &why, NULL);
    else
        ok = (take_conditions(r, &timing, err) && add_loads(r, &timing, err)) ||
             as_fail_at(err, "%s:%" PRId64, stage->input.name, record->line);
    as_plan_free(&timing.plan);
    as_task_free(&timing.task);
    return ok;
}

bool as_measured_loads_read(struct as_measured_loads *samples, struct as_cost_model *model, const char *path,
                     const struct as_declared_setup *claims, const struct as_observer *observer,
                     struct as_error *err)
{
    struct reading r = {samples, model, claims, {"costmodel", .observer = observer}};
    *samples = (struct as_measured_loads){{model->architecture->width}};
    bool ok = as_stage_run(&r.stage, path, add_record, &r, NULL, err);
    samples->failures = r.stage.failures;
    return ok && (samples->count > 0 ||
                  as_fail(err, AS_BAD_INPUT, "%s holds no measured loads", r.stage.input.name));
}

void as_measured_loads_free(struct as_measured_loads *samples)
{
    as_feature_matrix_free(&samples->rows);
    free(samples->items);
    as_pool_clear(&samples->pool);
    *samples = (struct as_measured_loads){0};
}

bool as_measured_loads_collate(const struct as_measured_load *samples, size_t count, struct as_load_batch *batch,
                       double *ms, struct as_error *err)
{
    as_load_batch_clear(batch);
    for (size_t i = 0; i < count; i++) {
        ms[i] = samples[i].ms;
        if (!as_load_batch_add(batch, samples[i].rows, samples[i].count, err))
            return false;
    }
    return true;
}
