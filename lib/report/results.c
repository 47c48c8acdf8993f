#include "report/results.h"

#include "core/number.h"
#include "core/random.h"
#include "core/stage.h"
#include "task/comm_model.h"

#include <stdlib.h>
#include <string.h>

/* From a plan, or from the error that stands in its place. False if that does not say. */
static bool identify(const cJSON *attempt, struct as_result *result)
{
    struct as_setting *setting = &result->setting;
    struct as_error ignored;
    const cJSON *cap;
    int64_t ndevices = 0;
    if (!as_json_int(attempt, "ndevices", 1, AS_MAX_DEVICES, &ndevices, &ignored) || ndevices == 0)
        return false;
    result->label =
        as_json_string_or(attempt, "label", as_json_string_or(attempt, "alg", "unlabelled"));
    setting->ndevices = (int)ndevices;
    cJSON_ArrayForEach (cap, as_json_get(attempt, "capacity_bytes")) {
        int64_t bytes = 0;
        as_json_to_int(cap, "", 0, AS_MAX_EXACT, &bytes, &ignored);
        setting->least_cap = setting->caps ? AS_MIN(setting->least_cap, bytes) : bytes;
        setting->most_cap = AS_MAX(setting->most_cap, bytes);
        setting->caps = as_hash(setting->caps, (uint64_t)bytes);
    }
    return true;
}

static bool read_measured(const cJSON *record, int ndevices, struct as_pool *pool,
                          struct as_result *result, struct as_error *err)
{
    const cJSON *measured = as_json_get(record, "measured");
    struct as_text name = {0};
    struct as_joint_step step;
    int64_t threads = 0;
    double *ms;
    if (!AS_POOL_NEW(pool, ms, ndevices, err) || !as_latencies_read(measured, ndevices, ms, err) ||
        !as_json_real(measured, "noise", 0, 1e12, &result->noise, err) ||
        !as_json_int(measured, "threads", 0, INT32_MAX, &threads, err) ||
        !as_group_read(measured, &result->group, err))
        return as_fail_at(err, "measured");
    if (!as_joint_step_read(&step, record, ms, ndevices, pool, err))
        return false;
    result->latencies_ms = ms;
    result->spread = as_latencies_spread(ms, ndevices);
    result->together = step;
    result->setting.fabric = step.fabric;
    result->ms = step.fabric.is_distributed ? step.ms : result->spread.max;
    result->is_synthetic = as_json_says(measured, "indices", "synthetic");

    const char *backend = as_json_string_or(measured, "backend", NULL),
               *kernels = as_json_string_or(measured, "kernels", NULL);
    as_text_puts(&name, as_json_string_or(measured, "hardware", "unnamed hardware"));
    if (backend) {
        as_text_printf(&name, " (%s%s%s", backend, kernels ? ", " : "", kernels ? kernels : "");
        if (threads > 0)
            as_text_printf(&name, ", %" PRId64 " thread%s", threads, AS_PLURAL(threads));
        as_text_putc(&name, ')');
    }
    result->setting.hardware = as_pool_copy(pool, as_text_string(&name), name.length, err);
    as_text_free(&name);
    return result->setting.hardware != NULL;
}

static bool model_step(const struct as_task *task, struct as_plan *plan, struct as_result *result,
                       struct as_error *err)
{
    struct as_comm_estimate comm;
    double slowest_ms = 0;
    if (!result->latencies_ms || result->setting.fabric.is_distributed || !plan->topology.has_links)
        return true;
    if (!as_estimate_comm(&as_default_comm_model, task, plan, &comm, err))
        return false;
    for (int d = 0; d < plan->ndevices; d++)
        slowest_ms =
            AS_MAX(slowest_ms, result->latencies_ms[d] / as_device_speed(&plan->topology, d));
    result->comm_ms = comm.total_ms;
    result->step_ms = slowest_ms + comm.total_ms;
    return true;
}

static bool read_outcome(const cJSON *record, struct as_pool *pool, struct as_result *result,
                         struct as_error *err)
{
    const cJSON *measured = as_json_get(record, "measured");
    struct as_task task;
    struct as_plan plan = {0};
    bool ok = as_task_read(&task, record, NULL, err) && as_plan_read(&plan, &task, record, err) &&
              (!measured || read_measured(record, plan.ndevices, pool, result, err)) &&
              model_step(&task, &plan, result, err);
    result->content = task.content;
    if (ok)
        result->seconds = plan.seconds;
    as_plan_free(&plan);
    as_task_free(&task);
    return ok;
}

static bool add_result(struct as_results *results, struct as_stage *stage, struct as_record *record,
                       struct as_error *err)
{
    const cJSON *json = record->json, *error = as_json_get(json, "error"),
                *plan = as_json_get(json, "plan");
    struct as_result result = {.task = -1, .seconds = -1, .noise = -1};
    struct as_error why;
    if (as_is_progress(json) || (as_is_run(json) && !error)) {
        if (as_is_run(json) ? !as_runs_add(&results->runs, json, &why)
                            : !as_curves_add(&results->curves, json, &why)) {
            as_stage_fail(stage, record, &why, NULL);
            results->strays++;
        }
        return true;
    }
    if (as_is_reduction(json)) {
        as_stage_claim(stage, record); /* counts a failure that it holds */
        if (!as_reductions_add(&results->reductions, json, &why)) {
            if (!error)
                as_stage_fail(stage, record, &why, NULL);
            results->strays++;
        }
        return true;
    }
    if (as_record_is_graph(json))
        return as_placements_add(&results->placements, stage, record, &results->strays, err);
    as_json_int(json, "task", 0, AS_MAX_EXACT, &result.task, &why);
    result.is_sample = as_json_says(json, "source", "sample");
    if (!as_stage_claim(stage, record)) {
        result.failure = as_json_string_or(error, "message", "no reason is given");
    } else if (!read_outcome(json, &results->pool, &result, &why)) {
        as_stage_fail(stage, record, &why, NULL);
        result.failure = why.message;
    }
    if (!identify(plan ? plan : error, &result)) {
        results->strays++;
        return true;
    }

    struct as_result *all =
        as_grow(results->items, &results->capacity, results->count + 1, sizeof result, err);
    if (!all)
        return false;
    results->items = all;
    if (!(result.label = as_pool_copy(&results->pool, result.label, strlen(result.label), err)) ||
        (result.failure && !(result.failure = as_pool_copy(&results->pool, result.failure,
                                                           strlen(result.failure), err))))
        return false;
    all[results->count++] = result;
    return true;
}

bool as_results_read(struct as_results *results, const char *path, bool draws,
                     const struct as_observer *observer, struct as_error *err)
{
    struct as_stage stage = {"report", .observer = observer};
    struct as_record record;
    enum as_next next = AS_NEXT_FAILED;
    *results = (struct as_results){.placements.timelines_left = draws ? AS_MOST_TIMELINES : 0};
    bool ok = as_stage_open(&stage, path, err);
    while (ok && (next = as_stage_read(&stage, &record, err)) == AS_NEXT_ITEM) {
        ok = add_result(results, &stage, &record, err);
        as_record_free(&record);
    }
    as_reductions_sort(&results->reductions);
    results->failures = stage.failures;
    as_stage_close(&stage);
    return ok && next == AS_NEXT_END && as_runs_relabel(&results->runs, err) &&
           (stage.records > 0 ||
            as_fail(err, AS_BAD_INPUT, "%s holds no records", stage.input.name));
}

void as_results_free(struct as_results *results)
{
    free(results->items);
    as_curves_free(&results->curves);
    as_runs_free(&results->runs);
    as_reductions_free(&results->reductions);
    as_placements_free(&results->placements);
    as_pool_clear(&results->pool);
    *results = (struct as_results){0};
}
