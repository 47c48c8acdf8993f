#include "report/sharding/plan_results.h"

#include "core/number.h"
#include "core/random.h"
#include "core/stage.h"
#include "sharding/plan/comm_model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* From a plan, or from the error that stands in its place. False if that does not say. */
static bool identify(const cJSON *attempt, struct as_plan_result *result)
{
    struct as_plan_setting *setting = &result->setting;
    struct as_error ignored;
    const cJSON *cap, *reserves = as_json_get(attempt, "reserve_bytes");
    const cJSON *reserve = cJSON_IsArray(reserves) ? reserves->child : NULL;
    int64_t ndevices = 0;
    if (!as_json_int(attempt, "ndevices", 1, AS_MAX_DEVICES, &ndevices, &ignored) || ndevices == 0)
        return false;
    result->label =
        as_json_string_or(attempt, "label", as_json_string_or(attempt, "alg", "unlabelled"));
    setting->ndevices = (int)ndevices;
    cJSON_ArrayForEach (cap, as_json_get(attempt, "capacity_bytes")) {
        int64_t bytes = 0, kept = 0;
        as_json_to_int(cap, "", 0, AS_MAX_EXACT, &bytes, &ignored);
        if (reserve) {
            as_json_to_int(reserve, "", 0, AS_MAX_EXACT, &kept, &ignored);
            reserve = reserve->next;
        }
        result->most_cap = AS_MAX(result->most_cap, bytes);
        bytes += kept;
        setting->least_memory = setting->memories ? AS_MIN(setting->least_memory, bytes) : bytes;
        setting->most_memory = AS_MAX(setting->most_memory, bytes);
        setting->memories = as_hash(setting->memories, (uint64_t)bytes);
    }
    return true;
}

static bool read_measured(const cJSON *record, int ndevices, struct as_pool *pool,
                          struct as_plan_result *result, struct as_error *err)
{
    const cJSON *measured = as_json_get(record, "measured");
    struct as_text name = {0};
    struct as_distributed_times step;
    int64_t threads = 0;
    double *ms;
    if (!AS_POOL_NEW(pool, ms, ndevices, err) || !as_latencies_read(measured, ndevices, ms, err) ||
        !as_json_real(measured, "noise", 0, 1e12, &result->noise, err) ||
        !as_json_int(measured, "threads", 0, INT32_MAX, &threads, err) ||
        !as_group_read(measured, &result->group, err))
        return as_fail_at(err, "measured");
    if (!as_distributed_times_read(&step, record, ms, ndevices, pool, err))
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

static const char *keep_text(struct as_pool *pool, const struct as_text *text, struct as_error *err)
{
    return as_text_ok(text, err) ? as_pool_copy(pool, as_text_string(text), text->length, err)
                                 : NULL;
}

static bool read_predicted(const cJSON *predicted, int ndevices, struct as_pool *pool,
                           struct as_predicted_step *step, struct as_error *err)
{
    struct as_predicted_step found = {.compute_ms = NAN};
    struct as_text words = {0};
    double *ms = NULL;
    if (as_json_get(predicted, "latencies_ms")) {
        const bool ok =
            AS_NEW(ms, ndevices, err) && as_latencies_read(predicted, ndevices, ms, err);
        if (ok)
            found.ms = found.compute_ms = as_latencies_spread(ms, ndevices).max;
        free(ms);
        if (!ok)
            return as_fail_at(err, "predicted");
    }
    if (!as_json_real(predicted, "step_ms", 0, 1e30, &found.ms, err))
        return as_fail_at(err, "predicted");
    if (found.ms == 0)
        return true;
    as_describe_predictor(predicted, &words);
    if (ndevices > 1 && !as_json_get(predicted, "comm_ms"))
        as_text_puts(&words, ", without communication");
    else if (ndevices > 1 && !as_json_get(predicted, "phases"))
        as_text_puts(&words, ", with each device's own communication");
    found.predictor = keep_text(pool, &words, err);
    as_text_free(&words);
    if (found.predictor)
        *step = found;
    return found.predictor != NULL;
}

/* Every measured plan gets the same model, whatever it was planned by, so that they compare. */
static bool model_step(const struct as_task *task, struct as_plan *plan, struct as_plan_result *result,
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

static bool keep_figure(struct as_results *results, struct as_plan_breakdown *b,
                        struct as_plan_result *result, struct as_error *err)
{
    struct as_chart_budget *room = &results->drawing;
    const size_t devices = (size_t)AS_MIN(b->plan->ndevices, AS_MAX_DEVICE_ROWS_PER_PLAN);
    struct as_plan_charts *figure;
    if (!AS_POOL_NEW(&results->pool, figure, 1, err) ||
        !(figure->predictor = keep_text(&results->pool, &b->predictor, err)))
        return false;
    if (room->plans > 0 && room->devices >= devices) {
        struct as_text html = {0};
        if (as_render_device_chart(b, &html, err))
            figure->devices = keep_text(&results->pool, &html, err);
        as_text_free(&html);
        if (!figure->devices)
            return false;
        room->plans--;
        room->devices -= devices;
    }
    figure->path = b->path;
    result->figure = figure;
    room->paths--;
    return true;
}

/* A plan that cannot be priced still counts in the tables. */
static bool draw(struct as_results *results, const struct as_stage *stage,
                 const struct as_record *record, const struct as_task *task,
                 const struct as_plan *plan, struct as_plan_result *result, struct as_error *err)
{
    struct as_plan_breakdown b;
    if (results->drawing.paths == 0)
        return true;
    const bool ok = as_plan_breakdown_init(&b, &results->drawing.costs, task, plan, record->json,
                                  stage->observer, err) &&
                    keep_figure(results, &b, result, err);
    as_plan_breakdown_free(&b);
    if (ok || err->code == AS_TOO_LARGE)
        return ok;
    as_notice(stage->observer, "%s:%" PRId64 ": the plan is not drawn: %s", stage->input.name,
              record->line, err->message);
    return true;
}

/* A measurement stands even if an edit has spoiled the prediction beside it. */
static bool read_outcome(struct as_results *results, const struct as_stage *stage,
                         const struct as_record *record, struct as_plan_result *result,
                         struct as_error *err)
{
    const cJSON *json = record->json, *measured = as_json_get(json, "measured");
    struct as_pool *pool = &results->pool;
    struct as_task task;
    struct as_plan plan = {0};
    bool ok = as_task_read(&task, json, NULL, err) && as_plan_read(&plan, &task, json, err) &&
              (!measured || read_measured(json, plan.ndevices, pool, result, err)) &&
              (read_predicted(as_json_get(json, "predicted"), plan.ndevices, pool,
                              &result->predicted, err) ||
               (measured && err->code != AS_TOO_LARGE)) &&
              model_step(&task, &plan, result, err) &&
              draw(results, stage, record, &task, &plan, result, err);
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
    struct as_plan_result result = {.task = -1, .seconds = -1, .noise = -1};
    struct as_error why;
    if (as_is_policy_progress(json) || (as_is_run_record(json) && !error)) {
        if (as_is_run_record(json) ? !as_runs_add(&results->runs, json, &why)
                            : !as_curves_add(&results->curves, json, &why)) {
            as_stage_fail(stage, record, &why, NULL);
            results->strays++;
        }
        return true;
    }
    if (as_is_reduction_record(json)) {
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
    } else if (!read_outcome(results, stage, record, &result, &why)) {
        as_stage_fail(stage, record, &why, NULL);
        result.failure = why.message;
    }
    if (!identify(plan ? plan : error, &result)) {
        results->strays++;
        return true;
    }

    struct as_plan_result *all =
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
    *results = (struct as_results){.placements.timelines_left = draws ? AS_MAX_TIMELINES : 0};
    if (draws)
        results->drawing = (struct as_chart_budget){AS_MAX_PHASE_CHARTS, AS_MAX_DEVICE_CHARTS,
                                               AS_MAX_DEVICE_ROWS};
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
    as_stream_estimator_close(&results->drawing.costs);
    as_pool_clear(&results->pool);
    *results = (struct as_results){0};
}
