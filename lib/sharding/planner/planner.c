/* Sets up the cluster, the estimator and the algorithms, and runs one algorithm on one task. */
#include "sharding/planner/planner.h"

#include "core/machine.h"
#include "core/names.h"
#include "core/unused_options.h"
#include "sharding/plan/memory_limit.h"
#include "sharding/planner/algorithm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool as_planner_predict(struct as_planner *p, struct as_plan_attempt *a, double *step_ms,
                        struct as_error *err)
{
    struct as_prediction prediction = {0};
    if (!as_estimate_plan(&p->estimator, &a->plan, &a->plan.arena, &prediction, err))
        return false;
    as_cost_estimator_emit(&p->estimator, &a->plan, &prediction, &a->predicted);
    *step_ms = prediction.step_ms;
    return true;
}

struct as_plan_options as_plan_defaults(void)
{
    return (struct as_plan_options){.algs = "search",
                                    .costs.estimator = AS_UNSET,
                                    .memory_rule = -1,
                                    .cluster = {.comm = -1, .latencies_us = {-1, -1}},
                                    .input = "-"};
}

static bool is_option_used(const struct as_planner *p, const char *option)
{
    for (size_t i = 0; i < p->nalgorithms; i++)
        if (as_name_is_among(option, p->algorithms[i].algorithm->options))
            return true;
    return false;
}

/* Warns about options that belong only to algorithms that were not chosen. */
static void warn_about_unused_options(const struct as_planner *p)
{
    for (const struct as_algorithm *const *a = as_algorithms; *a; a++)
        for (const char *const *option = (*a)->options; option && *option; option++) {
            char when[128];
            snprintf(when, sizeof when, "with the chosen algorithms; --alg %s reads it",
                     (*a)->name);
            if (!is_option_used(p, *option))
                as_warn_unused(p->observer, AS_NAMES(*option), when);
        }
}

static bool check_options(const struct as_planner *p, struct as_error *err)
{
    const struct as_plan_options *o = &p->options;
    if (o->from && !is_option_used(p, "from"))
        return as_fail(err, AS_USAGE, "only --alg search can replan --from");
    if (o->from && strcmp(o->from, "-") == 0 && strcmp(o->input, "-") == 0)
        return as_fail(err, AS_USAGE, "--from and the tasks cannot both be standard input");
    warn_about_unused_options(p);
    if (p->constraints.defaults.types & AS_TYPE(AS_DATA_PARALLEL) &&
        o->cluster.comm == AS_COMM_NONE)
        as_warn(p->observer, "--comm none excludes data_parallel, which would seem to be free");
    return true;
}

/* Replanning keeps the previous plan's preset and costs, and whatever that plan had overridden. */
static bool open_cluster(struct as_planner *p, struct as_error *err)
{
    struct as_plan_options *o = &p->options;
    const struct as_plan *previous = o->from ? &p->previous_plans.items->plan : NULL;
    const struct as_cluster_defaults defaults = {
        .hardware = &p->estimator.hardware,
        .is_hardware_named = o->costs.hardware != NULL,
        .wants_links = p->uses_costs || o->costs.estimator > AS_ESTIMATOR_FORMULA,
        .observer = p->observer,
    };
    const double started = as_now();
    if (previous && !as_previous_plans_inherit(&p->previous_plans, &o->cluster, &o->costs, err))
        return false;
    if (o->costs.estimator == AS_UNSET)
        o->costs.estimator = AS_ESTIMATOR_FORMULA;
    if (!as_cost_estimator_open(&p->estimator, o->costs, err)) {
        if (o->costs.hardware && !defaults.is_hardware_named && !p->estimator.hardware.nhosts)
            as_error_prefix(err, "--from: give --hardware to replace the previous plan's preset");
        return false;
    }
    p->estimator_seconds = as_now() - started;
    return as_storage_reservation_create(&p->storage, &o->cluster, defaults, previous, err);
}

static struct as_algorithm_instance *find_instance(const struct as_planner *p,
                                                   const struct as_algorithm *algorithm)
{
    for (size_t i = 0; i < p->nalgorithms; i++)
        if (p->algorithms[i].algorithm == algorithm)
            return &p->algorithms[i];
    return NULL;
}

static bool open_algorithm(const struct as_planner *p, struct as_algorithm_instance *instance,
                           struct as_error *err)
{
    const struct as_algorithm *algorithm = instance->algorithm;
    const double started = as_now();
    if (algorithm->open && (!(instance->state = as_alloc(1, algorithm->state_size, err)) ||
                            !algorithm->open(instance->state, p, err)))
        return false;
    instance->seconds = as_now() - started;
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
        if (!find_instance(p, chosen[i]))
            p->algorithms[p->nalgorithms++].algorithm = chosen[i];
        p->uses_costs |= chosen[i]->uses_costs;
        p->counts_training_memory |= chosen[i]->counts_training_memory;
    }
    if (!as_constraint_options_parse(&p->constraints, options->sharding, options->pins,
                                     options->limits, options->replicate, err) ||
        !check_options(p, err))
        return false;
    if (options->from && !as_previous_plans_read(&p->previous_plans, options->from, err))
        return false;
    bool ok = open_cluster(p, err);
    for (size_t i = 0; ok && i < p->nalgorithms; i++)
        ok = open_algorithm(p, &p->algorithms[i], err);
    return ok;
}

void as_planner_close(struct as_planner *p)
{
    for (size_t i = 0; i < p->nalgorithms; i++) {
        const struct as_algorithm_instance *instance = &p->algorithms[i];
        if (instance->state && instance->algorithm->close)
            instance->algorithm->close(instance->state);
        free(instance->state);
    }
    free(p->algorithms);
    as_id_shares_close(&p->id_shares);
    as_previous_plans_free(&p->previous_plans);
    as_cost_estimator_close(&p->estimator);
    as_constraint_options_free(&p->constraints);
    as_storage_reservation_free(&p->storage);
}

static double take_loading_time(struct as_planner *p, struct as_algorithm_instance *instance)
{
    double seconds = instance->seconds;
    instance->seconds = 0;
    if (instance->algorithm->uses_costs) {
        seconds += p->estimator_seconds;
        p->estimator_seconds = 0;
    }
    return seconds;
}

enum as_memory_rule as_planner_memory_rule(const struct as_planner *p, const struct as_task *task)
{
    if (p->options.memory_rule >= 0)
        return (enum as_memory_rule)p->options.memory_rule;
    return p->counts_training_memory || (task && as_task_defines_step(task)) ? AS_MEMORY_TRAINING
                                                                             : AS_MEMORY_WEIGHTS;
}

static void warn_about_memory_rule(const struct as_planner *p, const struct as_plan_attempt *a)
{
    size_t lacking = 0;
    if (a->plan.memory_rule != AS_MEMORY_TRAINING || a->task->is_inference)
        return;
    while (lacking < a->task->ntables && a->task->tables[lacking].has_optimizer)
        lacking++;
    if (lacking < a->task->ntables)
        as_warn(p->observer,
                "%s names no optimizer, so no state is counted; name one with as-select "
                "--optimizer before you train with the plan",
                a->task->trains ? as_table_label(a->task, lacking).text : "the task");
    if (p->options.from && p->options.memory_rule < 0 &&
        p->previous_plans.items->plan.memory_rule == AS_MEMORY_WEIGHTS)
        as_warn(p->observer, "the previous plan counted only weights, but this one counts a "
                             "training step; see --memory-rule");
}

/* An algorithm can avoid a table's receive buffers only by replicating the table. */
static double min_common_bytes(const struct as_plan_attempt *a)
{
    return as_name_is_among("replicate", a->algorithm->options)
               ? as_task_common_bytes(a->task, &a->plan)
               : as_plan_common_bytes(a->task, &a->plan);
}

/* Whether the algorithm's records get a "predicted". */
static bool wants_prediction(const struct as_planner *p, const struct as_algorithm *algorithm)
{
    const struct as_cost_estimator_options *costs = &p->options.costs;
    const bool user_chose_costs =
        costs->cost_model || costs->hardware || costs->estimator != AS_ESTIMATOR_FORMULA;
    return algorithm->uses_costs || user_chose_costs;
}

static bool run_algorithm(struct as_planner *p, struct as_plan_attempt *a,
                          struct as_sharding_problem *problem, struct as_error *err)
{
    problem->constraints = as_constraints_resolve(&p->constraints, a->task, &a->plan, err);
    if (!problem->constraints || !as_check_common_memory(&a->plan, min_common_bytes(a), err))
        return false;
    if (wants_prediction(p, a->algorithm) &&
        !as_cost_estimator_set_task(&p->estimator, a->task, p->observer, err))
        return false;
    return a->algorithm->place(p, a, problem, err);
}

bool as_planner_run(struct as_planner *p, struct as_plan_attempt *a, struct as_error *err)
{
    const struct as_algorithm *algorithm = a->algorithm;
    struct as_algorithm_instance *instance = find_instance(p, algorithm);
    const double started = as_now() - (instance ? take_loading_time(p, instance) : 0);
    struct as_sharding_problem problem = {.task = a->task, .estimator = &p->estimator};
    double step_ms;
    a->state = instance ? instance->state : NULL;
    if (!as_plan_table_wise(&a->plan, a->task, p->storage.cluster.ndevices, 0, err))
        return false;
    as_storage_reservation_apply(&p->storage, as_planner_memory_rule(p, a->task), &a->plan);
    a->plan.hardware = p->options.costs.hardware;
    warn_about_memory_rule(p, a);
    if (!run_algorithm(p, a, &problem, err))
        return as_fail_at(err, "%s", algorithm->name);
    a->plan.seconds = round((as_now() - started) * 1e9) / 1e9;
    a->plan.alg = a->plan.label = algorithm->name;
    if (!as_plan_validate(&a->plan, a->task, err) || !as_plan_check_memory(&a->plan, a->task, err))
        return false;
    if (!as_constraints_check(problem.constraints, a->task, &a->plan, err))
        return as_fail_at(err, "%s does not follow pins or sharding types; use --alg search",
                          algorithm->name);
    return !wants_prediction(p, algorithm) || a->predicted.length > 0 ||
           as_planner_predict(p, a, &step_ms, err);
}

bool as_plan_attempt_emit(struct as_plan_attempt *a, const char *label, struct as_record *record,
                          struct as_error *err)
{
    struct as_strbuf text = {0};
    a->plan.label = label;
    a->plan.notes = &a->notes;
    const bool ok = as_plan_emit(&a->plan, a->task, &text, err);
    if (ok)
        as_record_set(record, "plan", &text);
    if (ok && a->predicted.length > 0)
        as_record_set_members(record, "predicted", &a->predicted);
    as_strbuf_free(&text);
    return ok;
}

void as_plan_attempt_free(struct as_plan_attempt *attempt)
{
    as_plan_free(&attempt->plan);
    as_strbuf_free(&attempt->notes);
    as_strbuf_free(&attempt->predicted);
}
