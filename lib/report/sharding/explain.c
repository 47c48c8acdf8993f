/* Writes the explanation of one sharding plan. */
#include "report/sharding/sharding.h"

#include "report/fields.h"
#include "report/render/escape.h"
#include "report/render/grid.h"
#include "report/render/numbers.h"
#include "sharding/plan/memory_limit.h"

#include <math.h>

enum { MAX_LISTED = 4 };
#define MIN_SHARE_EXPLAINED 0.1 /* list a collective's shards if it takes this much of the step */

static bool list_shards(struct as_plan_breakdown *b, int device, unsigned types,
                        enum as_contribution_kind kind, struct as_strbuf *out, struct as_error *err)
{
    struct as_contributions contributions;
    if (!as_list_contributions(b, device, types, kind, &contributions, err))
        return false;
    for (size_t i = 0; i < AS_MIN(contributions.count, MAX_LISTED); i++) {
        const double amount = contributions.items[i].amount;
        as_strbuf_printf(out, "  %10s  ",
                         kind == AS_BY_MEMORY
                             ? as_bytes(amount).text
                             : as_format_percent(amount, contributions.total).text);
        as_describe_shard(b, contributions.items[i].shard, out);
        as_strbuf_putc(out, '\n');
    }
    if (contributions.count > MAX_LISTED)
        as_strbuf_printf(out, "  %10s  and %zu more\n", "", contributions.count - MAX_LISTED);
    return true;
}

static void list_phases(const struct as_step_critical_path *path, struct as_strbuf *out)
{
    struct as_grid grid = {0};
    as_grid_add_all(&grid,
                    (const char *[]){"phase", "ms", "share", "device", "buffer", "basis", NULL});
    as_grid_end_headings(&grid);
    for (const struct as_step_phase *p = path->phases; p < path->phases + path->count; p++) {
        as_grid_add(&grid, as_phase_label(p).text);
        as_grid_add(&grid, as_format_brief(p->ms).text);
        as_grid_add(&grid, as_format_percent(p->ms, path->ms).text);
        as_grid_add(&grid, as_format_count(p->device).text);
        as_grid_add(&grid, as_format_size(p->collective ? p->bytes : NAN).text);
        as_grid_add(&grid, p->basis);
    }
    as_grid_text(&grid, out);
    as_strbuf_putc(out, '\n');
}

static void explain_distributed_step(const struct as_plan_breakdown *b, struct as_strbuf *out)
{
    struct as_step_critical_path collectives;
    as_strbuf_printf(out, "The measured step is %s ms, with ", as_format_brief(b->step.ms).text);
    as_describe_job_layout(&b->step.job, b->plan->ndevices, out);
    as_strbuf_puts(out, ".\n");
    if (b->step.job.shares_cores)
        as_strbuf_puts(out, AS_SHARED_CORES_NOTE);
    if (b->step.predicted_ms > 0)
        as_strbuf_printf(out, "A fitted cost model predicted %s ms%s.\n",
                         as_format_brief(b->step.predicted_ms).text,
                         b->step.predicts_comm ? "" : ", without communication");
    as_strbuf_puts(out, "Its parts, on the device that waits the least:\n");
    list_phases(&b->path, out);

    as_critical_path_of_plan(&collectives, b->plan, &b->comm, NULL, false);
    if (collectives.count == 0)
        return;
    as_strbuf_printf(out,
                     "The collectives were not timed separately. Modelled from the plan's links, "
                     "they take %s ms:\n",
                     as_format_brief(collectives.ms).text);
    list_phases(&collectives, out);
}

static void explain_critical_path(const struct as_plan_breakdown *b, struct as_strbuf *out)
{
    if (b->is_measured) {
        as_strbuf_printf(out, "The step is %s ms (%s).\n", as_format_brief(b->path.ms).text,
                         b->path.basis);
        if (b->costs->is_torchrec && b->comm.total_ms > 0)
            as_strbuf_puts(out, "The collectives are modelled by TorchRec's estimator.\n");
    } else {
        as_strbuf_printf(out, "The predicted step is %s ms, by ", as_format_brief(b->path.ms).text);
        as_put_sanitized(out, as_strbuf_cstr(&b->predictor), "");
        as_strbuf_puts(out, ". Nothing was measured.\n");
    }
    if (!b->plan->topology.has_links && b->plan->ndevices > 1)
        as_strbuf_puts(out, "The plan has no links, so its collectives are left out; see as-plan "
                            "--hardware.\n");
    as_strbuf_puts(
        out,
        "The phases run in sequence, and in each one all devices wait for the device shown:\n");
    list_phases(&b->path, out);
}

/* Whether two times differ by more than 1% and rounding. */
static bool differ(double a, double b)
{
    return fabs(a - b) > fmax(a, b) / 100 + 1e-4;
}

/* Notes where the record's prediction disagrees with the phases, or adds to them. */
static bool explain_prediction(const struct as_plan_breakdown *b, const cJSON *predicted,
                               struct as_strbuf *out, struct as_error *err)
{
    const size_t before = out->length;
    double step_ms = 0, replicated_ms = 0;
    if (!as_json_real(predicted, "step_ms", 0, 1e30, &step_ms, err) ||
        !as_json_real(predicted, "replicated_step_ms", 0, 1e30, &replicated_ms, err))
        return as_fail_at(err, "predicted");
    as_describe_missing_preset(b, out);
    const bool lacks_phases = step_ms > 0 && !as_json_get(predicted, "phases");
    if (!b->is_measured && lacks_phases && differ(step_ms, b->path.ms))
        as_strbuf_printf(out,
                         "The record predicts %s ms and lists no phases, so the collectives are "
                         "recomputed.\n",
                         as_format_brief(step_ms).text);
    if (!b->costs->is_preset_missing && differ(b->recomputed_comm_ms, b->comm.total_ms))
        as_strbuf_printf(out,
                         "The record's collectives take %s ms, but the current plan's take %s, so "
                         "the prediction is out of date.\n",
                         as_format_brief(b->comm.total_ms).text,
                         as_format_brief(b->recomputed_comm_ms).text);
    if (replicated_ms > 0 && step_ms > replicated_ms)
        as_strbuf_printf(
            out,
            "With as-plan --replicate, the predicted step would be %s ms instead of %s, "
            "or %s faster.\nThe dense optimizer must then train the replicas.\n",
            as_format_brief(replicated_ms).text, as_format_brief(step_ms).text,
            as_format_percent(step_ms - replicated_ms, replicated_ms).text);
    as_strbuf_puts(out, out->length > before ? "\n" : "");
    return true;
}

static bool compare_workload(const struct as_plan_breakdown *b, struct as_strbuf *out,
                             struct as_error *err)
{
    const struct as_plan *plan = b->plan;
    double own[3] = {0}, mean[3] = {0}, ratio[3];
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        struct as_workload w;
        if (!as_shard_workload(&b->costs->estimator.profiler, b->task, plan, s, &w, err))
            return false;
        const double amounts[] = {w.lookups, w.distinct, w.output.values};
        for (int k = 0; k < 3; k++) {
            own[k] += s->device == b->slowest ? amounts[k] : 0;
            mean[k] += amounts[k] / plan->ndevices;
        }
    }
    for (int k = 0; k < 3; k++)
        ratio[k] = mean[k] > 0 ? own[k] / mean[k] : 1;
    as_strbuf_printf(
        out,
        "Compared with the average device, it has %.2fx the lookups, %.2fx the distinct rows and "
        "%.2fx the output values",
        ratio[0], ratio[1], ratio[2]);
    if (plan->topology.speeds)
        as_strbuf_printf(out, ", at speed %g", plan->topology.speeds[b->slowest]);
    as_strbuf_puts(out, ".\n");
    return true;
}

static bool explain_compute(struct as_plan_breakdown *b, struct as_strbuf *out,
                            struct as_error *err)
{
    const int device = b->slowest, ndevices = b->plan->ndevices;
    as_strbuf_printf(out, "Device %d is slowest: %s ms of %s compute, where the mean is %s", device,
                     as_format_brief(b->compute_ms[device]).text,
                     b->is_measured ? "measured" : "predicted",
                     as_format_brief(as_latencies_summarize(b->compute_ms, ndevices).mean).text);
    if (b->step.job.is_distributed) {
        const struct as_latency_stats wait = as_latencies_summarize(b->step.wait_ms, ndevices);
        as_strbuf_printf(
            out,
            ", plus %s ms of measured communication, where the mean is %s.\n"
            "It waits %s ms, where the mean is %s and the most is %s",
            as_format_brief(b->step.comm_ms[device]).text,
            as_format_brief(as_latencies_summarize(b->step.comm_ms, ndevices).mean).text,
            as_format_brief(b->step.wait_ms[device]).text, as_format_brief(wait.mean).text,
            as_format_brief(wait.max).text);
    }
    as_strbuf_puts(out, ".\n");
    if (!compare_workload(b, out, err))
        return false;
    as_strbuf_puts(out, "Its compute, as estimated by ");
    as_put_sanitized(out, as_strbuf_cstr(&b->estimator_name), "");
    as_strbuf_puts(out, ":\n");
    return list_shards(b, device, AS_ALL_TYPES, AS_BY_COMPUTE, out, err);
}

/* Lists the shards in a sharding type's largest buffer. The forward and backward buffers hold the
 * same shards, so they are listed once. */
static bool explain_buffer(struct as_plan_breakdown *b, enum as_sharding type,
                           enum as_contribution_kind kind, struct as_strbuf *out,
                           struct as_error *err)
{
    const bool is_ids = kind == AS_BY_IDS;
    const struct as_phase_time *time =
        &b->comm.phases[is_ids ? AS_PHASE_IDS : AS_PHASE_BACKWARD][type];
    const double ms = time->ms + (is_ids ? 0 : b->comm.phases[AS_PHASE_FORWARD][type].ms);
    const double total_ms = b->step.job.is_distributed ? b->comm.total_ms : b->path.ms;
    if (time->bytes == 0 || ms < MIN_SHARE_EXPLAINED * total_ms)
        return true;
    if (type == AS_DATA_PARALLEL)
        as_strbuf_printf(out,
                         "Every device has %s of replicated tables' gradients to all-reduce:\n",
                         as_bytes(time->bytes).text);
    else
        as_strbuf_printf(out, "Device %d has the largest buffer of %s %s, %s:\n", time->device,
                         as_sharding_names[type],
                         is_ids ? "ids" : "pooled embeddings and gradients",
                         as_bytes(time->bytes).text);
    return list_shards(b, time->device, AS_TYPE(type), kind, out, err);
}

static bool explain_buffers(struct as_plan_breakdown *b, struct as_strbuf *out,
                            struct as_error *err)
{
    for (enum as_contribution_kind kind = AS_BY_IDS; kind <= AS_BY_OUTPUTS; kind++)
        for (enum as_sharding type = 0; type < AS_SHARDING_TYPES; type++)
            if (!explain_buffer(b, type, kind, out, err))
                return false;
    return true;
}

static bool explain_device_memory(struct as_plan_breakdown *b, int device, struct as_strbuf *out,
                                  struct as_error *err)
{
    const struct as_memory *memory = &b->memory[device];
    const double common = as_plan_common_bytes(b->task, b->plan), total = as_memory_total(*memory);
    as_strbuf_printf(out, "Device %d%s holds %s", device,
                     device == b->fullest ? ", the fullest," : "", as_bytes(total).text);
    if (!b->plan->capacity[AS_HBM])
        as_strbuf_puts(out, ", with no memory limit");
    else
        as_strbuf_printf(out, "%s %s",
                         total > (double)b->plan->capacity[AS_HBM][device]
                             ? ", which exceeds its limit of"
                             : " of",
                         as_memory_limit_phrase(b->plan, device).text);
    if (b->plan->memory_rule == AS_MEMORY_TRAINING)
        as_strbuf_printf(out, ": weights %s, optimizer state %s and buffers %s",
                         as_bytes(memory->bytes[AS_WEIGHTS]).text,
                         as_bytes(memory->bytes[AS_STATE]).text,
                         as_bytes(memory->bytes[AS_BUFFERS]).text);
    as_strbuf_puts(out, ".\n");
    if (!list_shards(b, device, AS_ALL_TYPES, AS_BY_MEMORY, out, err))
        return false;
    if (common > 0)
        as_strbuf_printf(out, "  %10s  %s, as on every device\n", as_bytes(common).text,
                         b->task->dense_bytes > 0 ? "inputs, receive buffers and dense layers"
                                                  : "inputs and receive buffers");
    return true;
}

static bool explain_plan(struct as_plan_breakdown *b, const struct as_record *record,
                         struct as_strbuf *out, struct as_error *err)
{
    const struct as_plan *plan = b->plan;
    int64_t number = -1;
    if (!as_json_int(record->json, "task", 0, AS_MAX_EXACT, &number, err))
        return false;
    as_strbuf_printf(out, "%s %" PRId64 ", ", number >= 0 ? "Task" : "Line",
                     number >= 0 ? number : record->line);
    as_put_sanitized(out, plan->label ? plan->label : plan->alg ? plan->alg : "unlabelled", "");
    as_strbuf_printf(out, ", on %d device%s\n", plan->ndevices, AS_PLURAL(plan->ndevices));
    (b->step.job.is_distributed ? explain_distributed_step : explain_critical_path)(b, out);
    if (!explain_prediction(b, as_json_get(record->json, "predicted"), out, err) ||
        !explain_compute(b, out, err) || !explain_buffers(b, out, err))
        return false;
    as_strbuf_putc(out, '\n');
    as_describe_memory_rule(b, out);
    return explain_device_memory(b, b->fullest, out, err) &&
           (b->slowest == b->fullest || explain_device_memory(b, b->slowest, out, err));
}

bool as_explain_plan(struct as_stream_estimator *costs, const struct as_record *record,
                     const struct as_observer *observer, struct as_strbuf *text,
                     struct as_error *err)
{
    struct as_task task;
    struct as_plan plan = {0};
    struct as_plan_breakdown b = {0};
    bool ok = as_task_read(&task, record->json, observer, err) &&
              as_plan_read(&plan, &task, record->json, err);
    ok = ok && as_plan_breakdown_init(&b, costs, &task, &plan, record->json, observer, err);
    ok = ok && explain_plan(&b, record, text, err);
    as_plan_breakdown_free(&b);
    as_plan_free(&plan);
    as_task_free(&task);
    return ok;
}
