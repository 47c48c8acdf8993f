/* as-report --explain. A device's time is measured or predicted as a whole, so the shards' shares
 * of it are always estimates, and say so. */
#include "report/report.h"

#include "core/stage.h"
#include "cost/pricer.h"
#include "report/graphs.h"
#include "report/markup.h"
#include "report/render.h"
#include "task/memory.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_LISTED = 4 };

struct explaining {
    struct as_pricer pricer;
    bool has_model;
    struct as_text words;

    struct as_task task;
    struct as_plan plan;
    struct as_forecast times;
    const char *source;        /* of the compute times */
    struct as_joint_step step; /* if it is distributed, its communication is in the times too */
};

struct part {
    const struct as_shard *shard;
    double amount;
};

static int largest_first(const void *left, const void *right)
{
    const struct part *a = left, *b = right;
    return a->amount != b->amount ? AS_ORDER(b->amount, a->amount) : AS_ORDER(a->shard, b->shard);
}

static void add_shard(struct explaining *e, const struct as_shard *s)
{
    const struct as_table *table = &e->task.tables[s->table];
    as_add_tamed(&e->words, as_table_label(&e->task, s->table).text, "");
    as_text_printf(&e->words, ", %s: %" PRId64 " x %" PRId64 ", pooling factor %.3g\n",
                   as_sharding_names[e->plan.sharding[s->table]], as_range_size(s->rows),
                   as_range_size(s->cols), as_table_pooling_factor(table));
}

enum measure { BY_COMPUTE, BY_COMM, BY_MEMORY };

/* A device's largest shards. */
static bool list_shards(struct explaining *e, int device, enum measure measure,
                        struct as_error *err)
{
    struct part *parts;
    size_t count = 0;
    double total = 0;
    if (!AS_POOL_NEW(&e->plan.pool, parts, e->plan.nshards, err))
        return false;
    for (const struct as_shard *s = e->plan.shards; s < e->plan.shards + e->plan.nshards; s++) {
        if (s->device != device)
            continue;
        parts[count] = (struct part){
            s, measure == BY_COMM ? e->pricer.comm.payload(&e->task, &e->plan, s).values
                                  : as_memory_total(as_shard_memory(&e->task, &e->plan, s))};
        if (measure == BY_COMPUTE &&
            !as_price_shard(&e->pricer, &e->plan, s, &parts[count].amount, err))
            return false;
        total += parts[count++].amount;
    }
    qsort(parts, count, sizeof *parts, largest_first);
    for (size_t i = 0; i < AS_MIN(count, MOST_LISTED); i++) {
        if (measure != BY_MEMORY)
            as_text_printf(&e->words, "  %9.0f%%  ", total > 0 ? 100 * parts[i].amount / total : 0);
        else
            as_text_printf(&e->words, "  %10s  ", as_bytes(parts[i].amount).text);
        add_shard(e, parts[i].shard);
    }
    if (count > MOST_LISTED)
        as_text_printf(&e->words, "  %10s  and %zu more\n", "", count - MOST_LISTED);
    return true;
}

static bool compare_work(struct explaining *e, int device, struct as_error *err)
{
    static const char *const names[] = {"lookups", "distinct rows", "output values"};
    double own[3] = {0}, mean[3] = {0};
    for (const struct as_shard *s = e->plan.shards; s < e->plan.shards + e->plan.nshards; s++) {
        struct as_workload w;
        if (!as_shard_workload(&e->pricer.profiler, &e->task, &e->plan, s, &w, err))
            return false;
        const double amounts[] = {w.lookups, w.distinct, w.bags * w.cols};
        for (int k = 0; k < 3; k++) {
            own[k] += s->device == device ? amounts[k] : 0;
            mean[k] += amounts[k] / e->plan.ndevices;
        }
    }
    as_text_puts(&e->words, "Against the mean device it has");
    for (int k = 0; k < 3; k++)
        as_text_printf(&e->words, "%s %.2fx the %s",
                       k == 2 ? " and"
                       : k    ? ","
                              : "",
                       mean[k] > 0 ? own[k] / mean[k] : 1, names[k]);
    if (e->plan.topology.speeds)
        as_text_printf(&e->words, ", at speed %g", e->plan.topology.speeds[device]);
    as_text_puts(&e->words, ".\n");
    return true;
}

static void explain_step(struct explaining *e)
{
    as_text_printf(&e->words, "The measured step is %s ms, with ", as_figure(e->step.ms).text);
    as_fabric_wording(&e->step.fabric, e->plan.ndevices, &e->words);
    as_text_puts(&e->words, ".\n");
    if (e->step.fabric.shares_cores)
        as_text_puts(&e->words, AS_SHARED_CORES_NOTE);
    if (e->step.predicted_ms > 0)
        as_text_printf(&e->words, "A fitted model predicted %s ms%s.\n",
                       as_figure(e->step.predicted_ms).text,
                       e->step.predicts_comm ? "" : ", without communication");
}

static void explain_waiting(struct explaining *e, int device)
{
    const struct as_spread wait = as_latencies_spread(e->step.wait_ms, e->plan.ndevices);
    as_text_printf(&e->words, "It waits %s ms, where the mean is %s and the most is %s.\n",
                   as_figure(e->step.wait_ms[device]).text, as_figure(wait.mean).text,
                   as_figure(wait.max).text);
}

static double comm_ms(const struct explaining *e, int device)
{
    return e->step.fabric.is_distributed ? e->step.comm_ms[device] : e->times.comm.total_ms;
}

static bool explain_time(struct explaining *e, int device, struct as_error *err)
{
    const char *const estimators[] = {"the built-in formula", "TorchRec's estimator",
                                      "the tables' cost_ms", e->pricer.model.path};
    const double mean = as_latencies_spread(e->times.compute_ms, e->plan.ndevices).mean;
    const bool is_distributed = e->step.fabric.is_distributed;
    if (is_distributed)
        explain_step(e);
    as_text_printf(&e->words, "Device %d is slowest: %s ms of %s compute, where the mean is %s",
                   device, as_figure(e->times.compute_ms[device]).text, e->source,
                   as_figure(mean).text);
    if (is_distributed || e->plan.topology.has_links)
        as_text_printf(&e->words, ", plus %s ms of %s communication, where the mean is %s",
                       as_figure(comm_ms(e, device)).text, is_distributed ? "measured" : "modelled",
                       as_figure(is_distributed
                                     ? as_latencies_spread(e->step.comm_ms, e->plan.ndevices).mean
                                     : comm_ms(e, device))
                           .text);
    as_text_puts(&e->words, ".\n");
    if (is_distributed)
        explain_waiting(e, device);
    if (!compare_work(e, device, err))
        return false;
    as_text_printf(&e->words, "Its compute, as estimated by %s:\n", estimators[e->pricer.source]);
    if (!list_shards(e, device, BY_COMPUTE, err))
        return false;
    if (!e->plan.topology.has_links || comm_ms(e, device) < e->times.compute_ms[device] / 20)
        return true;
    if (is_distributed)
        as_text_puts(&e->words, "Its communication, as estimated from the plan's links:\n");
    else
        as_text_puts(&e->words, "Its communication:\n");
    return list_shards(e, device, BY_COMM, err);
}

static bool explain_memory(struct explaining *e, int device, const struct as_memory *memory,
                           const char *role, struct as_error *err)
{
    as_text_printf(&e->words, "Device %d%s holds %s", device, role,
                   as_bytes(as_memory_total(*memory)).text);
    if (e->plan.capacity)
        as_text_printf(&e->words, " of %s", as_bytes((double)e->plan.capacity[device]).text);
    if (e->plan.memory_rule == AS_MEMORY_TRAINING)
        as_text_printf(&e->words, ": weights %s, optimizer state %s and buffers %s.\n",
                       as_bytes(memory->bytes[AS_WEIGHTS]).text,
                       as_bytes(memory->bytes[AS_STATE]).text,
                       as_bytes(memory->bytes[AS_BUFFERS]).text);
    else
        as_text_puts(&e->words, ", counting weights alone.\n");
    return list_shards(e, device, BY_MEMORY, err);
}

/* The record's own times, measured if it has them; else the pricer's. */
static bool find_times(struct explaining *e, const cJSON *record, struct as_error *err)
{
    const cJSON *measured = as_json_get(record, "measured");
    const cJSON *stated = measured ? measured : as_json_get(record, "predicted");
    e->source = measured ? "measured" : "predicted";
    if (!as_price_plan(&e->pricer, &e->plan, &e->plan.pool, &e->times, err))
        return false;
    if (stated && !as_latencies_read(stated, e->plan.ndevices, e->times.compute_ms, err))
        return as_fail_at(err, "%s", e->source);
    if (!as_joint_step_read(&e->step, record, e->times.compute_ms, e->plan.ndevices, &e->plan.pool,
                            err))
        return false;
    if (!e->step.fabric.is_distributed) /* else each rank ran on its own device, at its speed */
        for (int d = 0; measured && d < e->plan.ndevices; d++)
            e->times.compute_ms[d] /= as_device_speed(&e->plan.topology, d);
    return true;
}

static bool explain(struct explaining *e, const struct as_stage *stage,
                    const struct as_record *record, struct as_error *err)
{
    const struct as_observer *observer = stage->observer;
    struct as_plan *plan = &e->plan;
    struct as_memory *memory;
    int64_t number = -1;
    if (as_record_is_graph(record->json) && e->has_model)
        as_notice(observer, "--cost-model is for tables; a graph is explained by its own costs");
    if (as_record_is_graph(record->json))
        return as_explain_graph(stage, record, &e->words, err);
    if (as_is_run(record->json))
        return as_fail(err, AS_BAD_INPUT, "--explain is for plans, and this is as-run's record");
    if (!as_task_read(&e->task, record->json, observer, err) ||
        !as_plan_read(plan, &e->task, record->json, err) ||
        !as_json_int(record->json, "task", 0, AS_MAX_EXACT, &number, err) ||
        !as_pricer_start(&e->pricer, &e->task, observer, err) ||
        !find_times(e, record->json, err) || !(memory = as_plan_memory(plan, &e->task, err)))
        return false;
    int slowest = 0;
    for (int d = 1; d < plan->ndevices; d++)
        if (e->times.compute_ms[d] + comm_ms(e, d) >
            e->times.compute_ms[slowest] + comm_ms(e, slowest))
            slowest = d;
    int fullest = slowest;
    for (int d = 0; d < plan->ndevices; d++)
        if (as_memory_total(memory[d]) * (plan->capacity ? (double)plan->capacity[fullest] : 1) >
            as_memory_total(memory[fullest]) * (plan->capacity ? (double)plan->capacity[d] : 1))
            fullest = d;

    as_text_printf(&e->words, "%s %" PRId64 ", ", number >= 0 ? "Task" : "Line",
                   number >= 0 ? number : record->line);
    as_add_tamed(&e->words, plan->label ? plan->label : plan->alg ? plan->alg : "unlabelled", "");
    as_text_printf(&e->words, ", on %d device%s\n", plan->ndevices, AS_PLURAL(plan->ndevices));
    bool ok =
        explain_time(e, slowest, err) && explain_memory(e, slowest, &memory[slowest], "", err) &&
        (fullest == slowest || explain_memory(e, fullest, &memory[fullest], ", the fullest,", err));
    free(memory);
    return ok;
}

static bool answer(struct as_stage *stage, struct as_record *record, void *context, FILE *out,
                   struct as_error *err)
{
    struct explaining *e = context;
    struct as_error why;
    const size_t before = e->words.length;
    (void)out;
    as_text_puts(&e->words, before ? "\n" : "");
    if (!explain(e, stage, record, &why)) {
        as_text_cut(&e->words, before);
        as_stage_fail(stage, record, &why, NULL);
    }
    e->times = (struct as_forecast){0};
    as_plan_free(&e->plan);
    as_task_free(&e->task);
    return as_text_ok(&e->words, err);
}

bool as_explain(const struct as_report_options *options, const struct as_observer *observer,
                struct as_text *out, int64_t *failures, struct as_error *err)
{
    struct as_stage stage = {"report", .observer = observer};
    struct explaining e = {.has_model = options->cost_model != NULL};
    bool ok =
        as_pricer_open(&e.pricer, (struct as_pricer_options){options->cost_model}, err) &&
        as_stage_run(&stage, options->input, answer, &e, NULL, err) &&
        (stage.records > 0 || as_fail(err, AS_BAD_INPUT, "%s holds no records", stage.input.name));
    as_add_tamed(out, as_text_string(&e.words), "\n");
    *failures = stage.failures;
    as_text_free(&e.words);
    as_pricer_close(&e.pricer);
    return ok;
}
