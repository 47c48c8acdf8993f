/* Reads measured records into loads, and checks that they were measured under compatible
 * conditions. */
#include "sharding/cost/measured_loads.h"

#include "core/number.h"
#include "core/stage.h"
#include "sharding/plan/latency.h"

#include <stdlib.h>
#include <string.h>

struct load_reader {
    struct as_measured_loads *loads;
    struct as_cost_model *model;
    const struct as_declared_setup *declared;
    struct as_stage stage;
    bool has_conditions;
};

/* One parsed record. */
struct measured_record {
    struct as_task task;
    struct as_plan plan;
    struct as_provenance provenance;
    double *ms;
    uint64_t group;
};

/* Adds the member if the record lacks it. Takes ownership of `value`. */
static void set_default(cJSON *record, const char *key, cJSON *value)
{
    if (as_json_get(record, key)) {
        cJSON_Delete(value);
        return;
    }
    cJSON_DeleteItemFromObjectCaseSensitive(record, key); /* a null */
    cJSON_AddItemToObject(record, key, value);
}

void as_declared_setup_apply(const struct as_declared_setup *declared, cJSON *record)
{
    const cJSON *measured = as_json_get(record, "measured");
    const cJSON *batch = as_json_get(measured, "batch_size"),
                *dtype = as_json_get(measured, "dtype");
    const cJSON *groups = as_json_get(as_json_get(record, "plan"), "sharding_groups");
    if (cJSON_IsString(dtype) && strcmp(dtype->valuestring, "unknown") == 0)
        dtype = NULL;
    if (batch) /* it is one sharding group's share */
        set_default(record, "batch_size",
                    cJSON_IsNumber(batch) && cJSON_IsNumber(groups)
                        ? cJSON_CreateNumber(batch->valuedouble * groups->valuedouble)
                        : cJSON_Duplicate(batch, false));
    if (declared->batch_size)
        set_default(record, "batch_size", cJSON_CreateNumber((double)declared->batch_size));
    if (dtype) /* if the measured dtypes are mixed, a table that states none has the default */
        set_default(record, "dtype",
                    cJSON_IsString(dtype) && strchr(dtype->valuestring, ',')
                        ? cJSON_CreateString(as_dtype_names[AS_FP16])
                        : cJSON_Duplicate(dtype, false));
    if (declared->dtype != AS_UNSET)
        set_default(record, "dtype", cJSON_CreateString(as_dtype_names[declared->dtype]));
}

static bool states_dtype(const cJSON *record)
{
    const cJSON *table;
    cJSON_ArrayForEach (table, as_json_get(record, "tables"))
        if (!as_json_get(table, "dtype"))
            return as_json_get(record, "dtype") != NULL;
    return true;
}

/* Rejects a task that was edited after it was measured, since its times no longer match it. */
static bool check_task_unchanged(const cJSON *measured, const struct as_task *task,
                                 const struct as_provenance *provenance, struct as_error *err)
{
    const char *dtype = as_json_string_or(measured, "dtype", NULL);
    int64_t batch_size = task->batch_size;
    if (!as_json_int(measured, "batch_size", 1, AS_MAX_BATCH, &batch_size, err))
        return false;
    if (batch_size != task->batch_size)
        return as_fail(err, AS_BAD_INPUT,
                       "it was timed at batch %" PRId64 ", but the task has %" PRId64, batch_size,
                       task->batch_size);
    const bool has_one_dtype =
        dtype && strlen(dtype) <= strlen("fp16"); /* not "unknown" or a list */
    return !has_one_dtype || strcmp(dtype, provenance->values[AS_PROVENANCE_DTYPE]) == 0 ||
           as_fail(err, AS_BAD_INPUT, "it was timed in %s, but the task has %s", dtype,
                   provenance->values[AS_PROVENANCE_DTYPE]);
}

/* A model prices shards on the device, and the estimator adds the host's part by formula. */
static bool check_shard(const struct measured_record *m, const struct as_shard *s,
                        struct as_error *err)
{
    if (as_shard_is_on_host(s))
        return as_fail(
            err, AS_BAD_PLAN,
            "%s is in host memory (%s), and a cost model covers only shards on the device",
            as_table_label(&m->task, s->table).text, as_compute_kernel_names[s->config.kernel]);
    return m->ms[s->device] >= 1e-9 || as_range_size(s->cols) == 0 ||
           as_fail(err, AS_BAD_INPUT, "measured: device %d holds %s, but took no time", s->device,
                   as_table_label(&m->task, s->table).text);
}

static bool parse_record(const struct load_reader *r, cJSON *record, struct measured_record *m,
                         struct as_error *err)
{
    const cJSON *measured = as_json_get(record, "measured");
    if (!measured)
        return as_fail(err, AS_BAD_INPUT,
                       "the record has no \"measured\"; pass it through as-measure first");
    as_declared_setup_apply(r->declared, record);
    if (!as_task_read(&m->task, record, r->stage.observer, err) ||
        !as_plan_read(&m->plan, &m->task, record, err) ||
        !AS_ARENA_NEW(&m->plan.arena, m->ms, m->plan.ndevices, err))
        return false;
    if (!as_latencies_read(measured, m->plan.ndevices, m->ms, err) ||
        !as_provenance_read(&m->provenance, measured, err) ||
        !as_timing_group_read(measured, &m->group, err))
        return as_fail_at(err, "measured");
    for (const struct as_shard *s = m->plan.shards; s < m->plan.shards + m->plan.nshards; s++)
        if (!check_shard(m, s, err))
            return false;
    /* Synthetic ids are scattered over all rows, whatever skew the planner assumed. */
    for (size_t i = 0; as_json_string_is(measured, "indices", "synthetic") && i < m->plan.nshards;
         i++)
        m->plan.shards[i].id_share = 0;

    as_provenance_of_task(&m->provenance, &m->task);
    if (!check_task_unchanged(measured, &m->task, &m->provenance, err))
        return as_fail_at(err, "measured");
    if (!as_json_get(record, "batch_size"))
        as_provenance_set(&m->provenance, AS_PROVENANCE_BATCH, NULL);
    if (!states_dtype(record))
        as_provenance_set(&m->provenance, AS_PROVENANCE_DTYPE, NULL);
    return true;
}

static bool apply_declared(struct as_provenance *provenance, enum as_provenance_field which,
                           const char *option, const char *value, struct as_error *err)
{
    const char *stated = provenance->values[which];
    if (value && !*stated)
        as_provenance_set(provenance, which, value);
    else if (value && strncmp(stated, value, sizeof *provenance->values - 1) != 0)
        return as_fail(err, AS_BAD_INPUT, "%s is %s, but the record says %s", option, value,
                       stated);
    return true;
}

static bool merge_conditions(struct load_reader *r, struct measured_record *m, struct as_error *err)
{
    const struct as_declared_setup *c = r->declared;
    const int64_t group_batch = AS_CEIL_DIV(c->batch_size, AS_MAX(m->plan.sharding_groups, 1));
    const struct as_numstr batch = as_real((double)group_batch);
    const char *batch_size = c->batch_size ? batch.text : NULL;
    const char *dtype = c->dtype == AS_UNSET ? NULL : as_dtype_names[c->dtype];
    if (!apply_declared(&m->provenance, AS_PROVENANCE_HARDWARE, "--hardware", c->hardware, err) ||
        !apply_declared(&m->provenance, AS_PROVENANCE_BACKEND, "--backend", c->backend, err))
        return false;
    if (!apply_declared(&m->provenance, AS_PROVENANCE_BATCH, "--batch-size", batch_size, err) ||
        !apply_declared(&m->provenance, AS_PROVENANCE_DTYPE, "--dtype", dtype, err))
        return false;
    if (r->model->path) {
        as_cost_warn_mismatch(r->model, &m->task, &m->provenance, r->stage.observer);
    } else if (!r->has_conditions) {
        r->model->provenance = m->provenance;
        r->model->profiler.ignores_batch = !*m->provenance.values[AS_PROVENANCE_BATCH];
        r->has_conditions = true;
    } else {
        return as_provenance_merge(&r->model->provenance, &m->provenance, err);
    }
    return true;
}

static void add_proxies(const struct measured_record *m, const struct as_shard *shard,
                        double proxies[AS_COST_PROXIES])
{
    const struct as_table *table = &m->task.tables[shard->table];
    const double rows = (double)as_range_size(shard->rows),
                 cols = (double)as_range_size(shard->cols);
    const double nsamples = (double)as_range_size(as_shard_samples(&m->task, &m->plan, shard));
    proxies[AS_PROXY_DIM] += cols * (double)table->nfeatures;
    proxies[AS_PROXY_SIZE] += rows * cols * (double)as_dtype_bytes(table->dtype);
    proxies[AS_PROXY_LOOKUP] += cols * as_table_pooling_factor(table) * nsamples /
                                (double)m->task.batch_size * as_shard_id_share(&m->task, shard);
}

static bool add_loads(struct load_reader *r, const struct measured_record *m, struct as_error *err)
{
    struct as_measured_loads *s = r->loads;
    struct as_plan_features features;
    if (!AS_GROW(s->items, s->capacity, s->count + (size_t)m->plan.ndevices, err) ||
        !as_cost_featurize(r->model, &m->task, &m->plan, &s->rows, &s->arena, &features, err))
        return false;

    struct as_measured_load *devices = s->items + s->count;
    for (int d = 0; d < m->plan.ndevices; d++)
        devices[d] = (struct as_measured_load){.rows = features.rows + features.starts[d],
                                               .count = features.starts[d + 1] - features.starts[d],
                                               .ms = m->ms[d],
                                               .task = m->task.content,
                                               .group = m->group};
    for (size_t i = 0; i < m->plan.nshards; i++)
        add_proxies(m, &m->plan.shards[i], devices[m->plan.shards[i].device].proxies);
    for (int d = 0; d < m->plan.ndevices; d++)
        if (devices[d].count > 0)
            s->items[s->count++] = devices[d];
    return true;
}

/* An unreadable record is reported and skipped. One whose conditions conflict with the others' is a
 * fatal error. */
static bool add_record(struct as_stage *stage, struct as_record *record, void *context, FILE *out,
                       struct as_error *err)
{
    struct load_reader *r = context;
    struct measured_record parsed = {0};
    struct as_error why;
    bool ok = true;
    (void)out;
    if (!parse_record(r, record->json, &parsed, &why))
        as_stage_fail(stage, record, &why, NULL);
    else
        ok = (merge_conditions(r, &parsed, err) && add_loads(r, &parsed, err)) ||
             as_fail_at(err, "%s:%" PRId64, stage->input.name, record->line);
    as_plan_free(&parsed.plan);
    as_task_free(&parsed.task);
    return ok;
}

bool as_measured_loads_read(struct as_measured_loads *loads, struct as_cost_model *model,
                            const char *path, const struct as_declared_setup *declared,
                            const struct as_observer *observer, struct as_error *err)
{
    struct load_reader r = {.loads = loads,
                            .model = model,
                            .declared = declared,
                            .stage = {.name = "costmodel", .observer = observer}};
    *loads = (struct as_measured_loads){.rows = {.width = model->architecture->width}};
    bool ok = as_stage_run(&r.stage, path, add_record, &r, NULL, err);
    loads->failures = r.stage.failures;
    return ok && (loads->count > 0 ||
                  as_fail(err, AS_BAD_INPUT, "%s holds no measured loads", r.stage.input.name));
}

void as_measured_loads_free(struct as_measured_loads *loads)
{
    as_feature_matrix_free(&loads->rows);
    free(loads->items);
    as_mem_arena_clear(&loads->arena);
    *loads = (struct as_measured_loads){0};
}

bool as_measured_loads_collate(const struct as_measured_load *loads, size_t count,
                               struct as_load_batch *batch, double *ms, struct as_error *err)
{
    as_load_batch_clear(batch);
    for (size_t i = 0; i < count; i++) {
        ms[i] = loads[i].ms;
        if (!as_load_batch_add(batch, loads[i].rows, loads[i].count, err))
            return false;
    }
    return true;
}
