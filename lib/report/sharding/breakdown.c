#include "report/sharding/breakdown.h"

#include "sharding/cost/torchrec_estimator.h"
#include "report/render/escape.h"
#include "sharding/plan/latency.h"

#include <stdlib.h>
#include <string.h>

/* What the profiler remembers is of the tables alone, so it outlasts a change of hardware. */
static bool reopen(struct as_stream_estimator *p, const char *preset, struct as_error *err)
{
    const struct as_profiler profiler = p->pricer.profiler;
    const struct as_pricer_options options = {
        p->cost_model, preset,
        p->is_torchrec && !p->cost_model ? AS_ESTIMATOR_TORCHREC : AS_ESTIMATOR_FORMULA};
    p->pricer.profiler = (struct as_profiler){0};
    as_pricer_close(&p->pricer);
    p->is_open = as_pricer_open(&p->pricer, options, err);
    p->pricer.profiler = profiler;
    return p->is_open;
}

static bool follow(struct as_stream_estimator *p, const char *preset, bool is_torchrec,
                   const struct as_observer *observer, struct as_error *err)
{
    if (p->is_open && p->is_torchrec == is_torchrec &&
        strcmp(preset, as_text_string(&p->preset)) == 0)
        return true;
    as_text_free(&p->preset);
    as_text_puts(&p->preset, preset);
    p->is_open = p->lacks_preset = false;
    p->is_torchrec = is_torchrec;
    if (!as_text_ok(&p->preset, err))
        return false;
    if (reopen(p, preset, err))
        return true;
    if (err->code == AS_TOO_LARGE || strcmp(preset, AS_DEFAULT_HARDWARE) == 0)
        return false;
    as_notice(observer, "the " AS_DEFAULT_HARDWARE " stands in for a plan's hardware: %s",
              err->message);
    p->lacks_preset = true;
    return reopen(p, AS_DEFAULT_HARDWARE, err);
}

bool as_stream_estimator_open(struct as_stream_estimator *p, struct as_error *err)
{
    return follow(p, AS_DEFAULT_HARDWARE, false, NULL, err);
}

void as_stream_estimator_close(struct as_stream_estimator *p)
{
    as_pricer_close(&p->pricer);
    as_text_free(&p->preset);
    *p = (struct as_stream_estimator){0};
}

static void word_estimator(const struct as_pricer *p, struct as_text *out)
{
    if (p->source == AS_PRICES_MODEL)
        as_text_printf(out, "the cost model %s", p->model.path);
    else if (p->source == AS_PRICES_STATED)
        as_text_puts(out, "the tables' cost_ms");
    else
        as_text_printf(out, "%s for the %s",
                       p->source == AS_PRICES_FORMULA ? "the built-in formula"
                                                      : "TorchRec's estimator",
                       p->hardware.name);
}

static bool find_compute(struct as_plan_breakdown *b, const cJSON *record, struct as_error *err)
{
    const cJSON *measured = as_json_get(record, "measured"),
                *predicted = as_json_get(record, "predicted");
    const int ndevices = b->plan->ndevices;
    b->is_measured = measured != NULL;
    if (!measured && !predicted) {
        struct as_forecast forecast = {b->compute_ms};
        word_estimator(&b->costs->pricer, &b->predictor);
        return as_price_plan(&b->costs->pricer, b->plan, &b->pool, &forecast, err);
    }
    if (!as_latencies_read(measured ? measured : predicted, ndevices, b->compute_ms, err))
        return as_fail_at(err, measured ? "measured" : "predicted");
    if (!measured) {
        as_describe_predictor(predicted, &b->predictor);
        return true;
    }
    if (!as_distributed_times_read(&b->step, record, b->compute_ms, ndevices, &b->pool, err))
        return false;
    if (!b->step.fabric.is_distributed) /* else each rank ran on its own device, at its speed */
        for (int d = 0; d < ndevices; d++)
            b->compute_ms[d] /= as_device_speed(&b->plan->topology, d);
    return true;
}

static bool find_collectives(struct as_plan_breakdown *b, const cJSON *predicted,
                             struct as_error *err)
{
    if (!as_estimate_comm(&b->comm_model, b->task, b->plan, &b->comm, err))
        return false;
    b->present_comm_ms = b->comm.total_ms;
    return !as_json_get(predicted, "phases") || !b->plan->topology.has_links ||
           as_collectives_read(&b->comm, predicted, b->plan->ndevices, err) ||
           as_fail_at(err, "predicted");
}

/* By the share of its cap, if there are caps. */
static int find_fullest(const struct as_plan_breakdown *b)
{
    const int64_t *caps = b->plan->capacity;
    int fullest = b->slowest;
    for (int d = 0; d < b->plan->ndevices; d++)
        if (as_memory_total(b->memory[d]) * (caps ? (double)caps[fullest] : 1) >
            as_memory_total(b->memory[fullest]) * (caps ? (double)caps[d] : 1))
            fullest = d;
    return fullest;
}

bool as_plan_breakdown_init(struct as_plan_breakdown *b, struct as_stream_estimator *costs,
                   const struct as_task *task, const struct as_plan *plan, const cJSON *record,
                   const struct as_observer *observer, struct as_error *err)
{
    const cJSON *predicted = as_json_get(record, "predicted");
    *b = (struct as_plan_breakdown){task, plan, costs};
    if (!follow(costs, plan->hardware ? plan->hardware : AS_DEFAULT_HARDWARE,
                as_json_says(predicted, "model", "torchrec"), observer, err) ||
        !as_pricer_start(&costs->pricer, task, observer, err))
        return false;
    b->comm_model = costs->is_torchrec
                        ? as_torchrec_comm_model(costs->pricer.hardware.lookup.bytes_per_second)
                        : as_default_comm_model;
    word_estimator(&costs->pricer, &b->estimator);
    if (!AS_POOL_NEW(&b->pool, b->compute_ms, plan->ndevices, err) ||
        !AS_POOL_NEW(&b->pool, b->shares, plan->nshards, err) || !find_compute(b, record, err) ||
        !find_collectives(b, predicted, err) || !(b->memory = as_plan_memory(plan, task, err)))
        return false;

    if (b->step.fabric.is_distributed)
        as_critical_path_of_ranks(&b->path, &b->step, b->compute_ms, plan->ndevices);
    else
        as_critical_path_of_plan(&b->path, plan, &b->comm, b->compute_ms, b->is_measured);
    for (size_t i = 0; i < b->path.count; i++)
        if (b->path.phases[i].kind == AS_PATH_COMPUTE)
            b->slowest = b->path.phases[i].device;
    b->fullest = find_fullest(b);
    return as_text_ok(&b->predictor, err) && as_text_ok(&b->estimator, err);
}

void as_plan_breakdown_free(struct as_plan_breakdown *b)
{
    free(b->memory);
    as_text_free(&b->predictor);
    as_text_free(&b->estimator);
    as_pool_clear(&b->pool);
    *b = (struct as_plan_breakdown){0};
}

static int largest_first(const void *left, const void *right)
{
    const struct as_share *a = left, *b = right;
    return a->amount != b->amount ? AS_ORDER(b->amount, a->amount) : AS_ORDER(a->shard, b->shard);
}

static bool weigh(struct as_plan_breakdown *b, const struct as_shard *s, enum as_measure measure,
                  double *amount, struct as_error *err)
{
    if (measure == AS_BY_COMPUTE)
        return as_price_shard(&b->costs->pricer, b->plan, s, amount, err);
    if (measure == AS_BY_MEMORY) {
        *amount = as_memory_total(as_shard_memory(b->task, b->plan, s));
    } else {
        const struct as_payload payload = b->comm_model.payload(b->task, b->plan, s);
        *amount = measure == AS_BY_IDS ? payload.ids : payload.values;
    }
    return true;
}

bool as_list_contributions(struct as_plan_breakdown *b, int device, unsigned types,
                      enum as_measure measure, struct as_shares *shares, struct as_error *err)
{
    const struct as_plan *plan = b->plan;
    *shares = (struct as_shares){b->shares};
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        if (s->device != device || !(types & AS_TYPE(plan->sharding[s->table])))
            continue;
        struct as_share *share = &b->shares[shares->count++];
        share->shard = s;
        if (!weigh(b, s, measure, &share->amount, err))
            return false;
        shares->total += share->amount;
    }
    qsort(b->shares, shares->count, sizeof *b->shares, largest_first);
    return true;
}

void as_describe_shard(const struct as_plan_breakdown *b, const struct as_shard *s,
                      struct as_text *out)
{
    const struct as_table *table = &b->task->tables[s->table];
    as_put_sanitized(out, as_table_label(b->task, s->table).text, "");
    as_text_printf(out, ", %s: %" PRId64 " x %" PRId64 ", pooling factor %.3g",
                   as_sharding_names[b->plan->sharding[s->table]], as_range_size(s->rows),
                   as_range_size(s->cols), as_table_pooling_factor(table));
    if (as_range_size(s->rows) < table->rows)
        as_text_printf(out, ", %.3g%% of its ids", 100 * as_shard_id_share(b->task, s));
}

void as_describe_memory_rule(const struct as_plan_breakdown *b, struct as_text *out)
{
    const bool is_training = b->plan->memory_rule == AS_MEMORY_TRAINING;
    as_text_printf(out, "The memory rule is %s, which counts %s.\n",
                   as_memory_rule_names[b->plan->memory_rule],
                   is_training ? "a whole training step" : "no optimizer state and no buffers");
    if (!b->task->trains)
        as_text_printf(out, "The task names no optimizer%s; see as-select --optimizer.\n",
                       is_training ? ", so no state is counted" : "");
}

void as_describe_missing_preset(const struct as_plan_breakdown *b, struct as_text *out)
{
    if (!b->costs->lacks_preset)
        return;
    as_text_puts(out, "The plan's hardware preset, ");
    as_put_sanitized(out, b->plan->hardware, "");
    as_text_puts(out, ", cannot be read, so the " AS_DEFAULT_HARDWARE
                      " stands in where the record has no figure.\n");
}
