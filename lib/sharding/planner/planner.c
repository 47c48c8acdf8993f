#include "sharding/planner/planner.h"

#include "core/machine.h"
#include "core/unused_options.h"
#include "sharding/plan/memory_limit.h"
#include "sharding/planner/algorithm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool as_planner_predict(struct as_planner *p, struct as_plan_attempt *a, double *step_ms,
                        struct as_error *err)
{
    struct as_prediction forecast = {0};
    if (!as_estimate_plan(&p->pricer, &a->plan, &a->plan.pool, &forecast, err))
        return false;
    as_cost_estimator_emit(&p->pricer, &a->plan, &forecast, &a->predicted);
    *step_ms = forecast.step_ms;
    return true;
}

struct as_plan_options as_plan_defaults(void)
{
    return (struct as_plan_options){.algs = "search",
                                    .memory_rule = -1,
                                    .cluster = {.comm = -1, .latencies_us = {-1, -1}},
                                    .input = "-"};
}

static bool any_reads(const struct as_planner *p, const char *option)
{
    for (size_t i = 0; i < p->nalgorithms; i++)
        if (as_algorithm_uses_option(p->algorithms[i].algorithm, option))
            return true;
    return false;
}

/* Of options that belong to algorithms which were not chosen. */
static void warn_of_unused(const struct as_planner *p)
{
    for (const struct as_algorithm *const *a = as_algorithms; *a; a++)
        for (const char *const *option = (*a)->options; option && *option; option++) {
            char when[128];
            snprintf(when, sizeof when, "with the chosen algorithms; --alg %s reads it",
                     (*a)->name);
            if (!any_reads(p, *option))
                as_warn_unused(p->observer, AS_NAMES(*option), when);
        }
}

static bool check_options(const struct as_planner *p, struct as_error *err)
{
    const struct as_plan_options *o = &p->options;
    if (o->from && !any_reads(p, "from"))
        return as_fail(err, AS_USAGE, "only --alg search can replan --from");
    if (o->from && strcmp(o->from, "-") == 0 && strcmp(o->input, "-") == 0)
        return as_fail(err, AS_USAGE, "--from and the tasks cannot both be standard input");
    warn_of_unused(p);
    if (p->rulebook.for_all.types & AS_TYPE(AS_DATA_PARALLEL) && o->cluster.comm == AS_COMM_NONE)
        as_notice(p->observer, "--comm none leaves out data_parallel, which would be free");
    return true;
}

/* Replanning keeps the earlier plan's hardware, and with it whatever that plan had overridden. */
static bool open_cluster(struct as_planner *p, struct as_error *err)
{
    struct as_plan_options *o = &p->options;
    const struct as_plan *earlier = o->from ? &p->archive.items->plan : NULL;
    const struct as_cluster_defaults defaults = {
        .hardware = &p->pricer.hardware,
        .is_hardware_named = o->costs.hardware != NULL,
        .wants_links = p->uses_costs || o->costs.estimator != AS_ESTIMATOR_FORMULA,
        .observer = p->observer,
    };
    const double started = as_now();
    if (!o->costs.hardware && earlier)
        o->costs.hardware = earlier->hardware;
    if (!as_cost_estimator_open(&p->pricer, o->costs, err)) {
        if (o->costs.hardware && !defaults.is_hardware_named && !p->pricer.hardware.nhosts)
            as_error_prefix(err, "--from: give --hardware in place of the earlier plan's");
        return false;
    }
    p->pricer_seconds = as_now() - started;
    return as_storage_reservation_create(&p->budget, &o->cluster, defaults, earlier, err);
}

static struct as_algorithm_instance *find_open(const struct as_planner *p,
                                           const struct as_algorithm *algorithm)
{
    for (size_t i = 0; i < p->nalgorithms; i++)
        if (p->algorithms[i].algorithm == algorithm)
            return &p->algorithms[i];
    return NULL;
}

static bool open_algorithm(const struct as_planner *p, struct as_algorithm_instance *open,
                           struct as_error *err)
{
    const struct as_algorithm *algorithm = open->algorithm;
    const double started = as_now();
    if (algorithm->open && (!(open->state = as_alloc(1, algorithm->state_size, err)) ||
                            !algorithm->open(open->state, p, err)))
        return false;
    open->seconds = as_now() - started;
    return true;
}

bool as_planner_open(struct as_planner *p, const struct as_plan_options *options,
                     const struct as_algorithm *const *chosen, size_t count,
                     const struct as_observer *observer, struct as_error *err)
{
    *p = (struct as_planner){.options = *options, .observer = observer};
    if (!AS_NEW(p->algorithms, count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!find_open(p, chosen[i]))
            p->algorithms[p->nalgorithms++].algorithm = chosen[i];
        p->uses_costs |= chosen[i]->uses_costs;
        p->counts_training_memory |= chosen[i]->counts_training_memory;
    }
    bool ok = as_constraint_options_parse(&p->rulebook, options->sharding, options->pins, options->limits,
                                options->replicate, err) &&
              check_options(p, err) &&
              (!options->from || as_previous_plans_read(&p->archive, options->from, err)) &&
              open_cluster(p, err);
    for (size_t i = 0; ok && i < p->nalgorithms; i++)
        ok = open_algorithm(p, &p->algorithms[i], err);
    return ok;
}

void as_planner_close(struct as_planner *p)
{
    for (size_t i = 0; i < p->nalgorithms; i++) {
        const struct as_algorithm_instance *open = &p->algorithms[i];
        if (open->state && open->algorithm->close)
            open->algorithm->close(open->state);
        free(open->state);
    }
    free(p->algorithms);
    as_id_shares_close(&p->id_shares);
    as_previous_plans_free(&p->archive);
    as_cost_estimator_close(&p->pricer);
    as_constraint_options_free(&p->rulebook);
    as_storage_reservation_free(&p->budget);
}

static double take_loading_time(struct as_planner *p, struct as_algorithm_instance *open)
{
    double seconds = open->seconds;
    open->seconds = 0;
    if (open->algorithm->uses_costs) {
        seconds += p->pricer_seconds;
        p->pricer_seconds = 0;
    }
    return seconds;
}

enum as_memory_rule as_planner_memory_rule(const struct as_planner *p, const struct as_task *task)
{
    if (p->options.memory_rule >= 0)
        return (enum as_memory_rule)p->options.memory_rule;
    return p->counts_training_memory || (task && task->trains) ? AS_MEMORY_TRAINING
                                                               : AS_MEMORY_WEIGHTS;
}

static void note_memory_rule(const struct as_planner *p, const struct as_plan_attempt *a)
{
    size_t lacking = 0;
    if (a->plan.memory_rule != AS_MEMORY_TRAINING)
        return;
    while (lacking < a->task->ntables && a->task->tables[lacking].has_optimizer)
        lacking++;
    if (lacking < a->task->ntables)
        as_notice(p->observer,
                  "%s names no optimizer, so no state is counted; name one with as-select "
                  "--optimizer before you train by the plan",
                  a->task->trains ? as_table_label(a->task, lacking).text : "the task");
    if (p->options.from && p->options.memory_rule < 0 &&
        p->archive.items->plan.memory_rule == AS_MEMORY_WEIGHTS)
        as_notice(p->observer, "the earlier plan counted weights alone, and this one counts a "
                               "training step; see --memory-rule");
}

/* Only by replicating a table can an algorithm do without its receive buffers. */
static double least_common_bytes(const struct as_plan_attempt *a)
{
    return as_algorithm_uses_option(a->algorithm, "replicate") ? as_task_common_bytes(a->task, &a->plan)
                                                         : as_plan_common_bytes(a->task, &a->plan);
}

bool as_planner_run(struct as_planner *p, struct as_plan_attempt *a, struct as_error *err)
{
    const struct as_algorithm *algorithm = a->algorithm;
    const struct as_cost_estimator_options *costs = &p->options.costs;
    const bool is_priced = algorithm->uses_costs || costs->cost_model || costs->hardware ||
                           costs->estimator != AS_ESTIMATOR_FORMULA;
    struct as_algorithm_instance *open = find_open(p, algorithm);
    const double started = as_now() - (open ? take_loading_time(p, open) : 0);
    struct as_sharding_problem problem = {a->task, &p->pricer};
    double step_ms;
    a->state = open ? open->state : NULL;
    if (!as_plan_table_wise(&a->plan, a->task, p->budget.cluster.ndevices, 0, err))
        return false;
    as_storage_reservation_apply(&p->budget, as_planner_memory_rule(p, a->task), &a->plan);
    a->plan.hardware = costs->hardware;
    note_memory_rule(p, a);
    if (!(problem.rules = as_constraints_resolve(&p->rulebook, a->task, &a->plan, err)) ||
        !as_check_common_memory(&a->plan, least_common_bytes(a), err) ||
        (is_priced && !as_cost_estimator_set_task(&p->pricer, a->task, p->observer, err)) ||
        !algorithm->place(p, a, &problem, err))
        return as_fail_at(err, "%s", algorithm->name);
    a->plan.seconds = round((as_now() - started) * 1e9) / 1e9;
    a->plan.alg = a->plan.label = algorithm->name;
    if (!as_plan_validate(&a->plan, a->task, err) || !as_plan_check_memory(&a->plan, a->task, err))
        return false;
    if (!as_constraints_check(problem.rules, a->task, &a->plan, err))
        return as_fail_at(err, "%s does not follow pins and sharding types, as search does",
                          algorithm->name);
    return !is_priced || a->predicted.length > 0 || as_planner_predict(p, a, &step_ms, err);
}

void as_plan_attempt_free(struct as_plan_attempt *attempt)
{
    as_plan_free(&attempt->plan);
    as_text_free(&attempt->notes);
    as_text_free(&attempt->predicted);
}
