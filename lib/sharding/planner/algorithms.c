#include "sharding/planner/planner.h"

#include "core/emit.h"
#include "core/machine.h"
#include "core/names.h"
#include "core/number.h"
#include "sharding/planner/sharding_options.h"
#include "sharding/rl/checkpoint.h"
#include "sharding/plan/capacity.h"
#include "sharding/plan/greedy.h"

#include <math.h>
#include <string.h>

#define POLICY_FOLDER "logs/autoshard/"

enum { USES_COSTS = 1, USES_POLICY = 2, SEARCHES = 4 };

struct as_algorithm {
    const char *name;
    /* Starts from a table-wise plan on the cluster. */
    bool (*place)(struct as_planner *, struct as_attempt *, struct as_problem *, struct as_error *);
    as_weigh *weigh;
    unsigned needs;
};

static bool place_randomly(struct as_planner *p, struct as_attempt *a, struct as_problem *problem,
                           struct as_error *err)
{
    return as_place_randomly(&a->plan, problem->task, p->options.seed, err);
}

static bool place_greedily(struct as_planner *p, struct as_attempt *a, struct as_problem *problem,
                           struct as_error *err)
{
    (void)p;
    return as_place_greedily(&a->plan, problem->task, a->algorithm->weigh, err);
}

static bool place_by_policy(struct as_planner *p, struct as_attempt *a, struct as_problem *problem,
                            struct as_error *err)
{
    struct as_conditions use = {0};
    double *ms;
    as_conditions_of_task(&use, problem->task);
    as_conditions_warn(&p->policy.conditions, &use, p->options.checkpoint, p->observer);
    if (!AS_POOL_NEW(&a->plan.pool, ms, a->plan.ndevices, err) ||
        !as_place_by_policy(&a->plan, problem->task, &p->policy, &p->profiler, ms, err))
        return false;
    for (int d = 0; d < a->plan.ndevices; d++)
        ms[d] /= as_device_speed(&a->plan.topology, d);
    if (p->policy.uses_cost && !p->options.costs.cost_model)
        as_prediction_emit(p->options.checkpoint, &p->policy.conditions, ms, a->plan.ndevices,
                           &a->predicted);
    return true;
}

static bool predict(struct as_planner *p, struct as_attempt *a, double *step_ms,
                    struct as_error *err)
{
    struct as_forecast forecast = {0};
    if (!as_price_plan(&p->pricer, &a->plan, &a->plan.pool, &forecast, err))
        return false;
    as_forecast_emit(&p->pricer, &a->plan, &forecast, &a->predicted);
    *step_ms = forecast.step_ms;
    return true;
}

static bool place_as_neuroshard(struct as_planner *p, struct as_attempt *a,
                                struct as_problem *problem, struct as_error *err)
{
    (void)p;
    return as_neuroshard(problem, &a->plan, err);
}

static bool recall_origin(struct as_planner *p, struct as_attempt *a, struct as_problem *problem,
                          struct as_error *err)
{
    struct as_origin *origin;
    struct as_rule *rules;
    if (!AS_POOL_NEW(&a->plan.pool, origin, 1, err) ||
        !as_origin_find(origin, &p->archive, a->task, a->number, &a->plan.pool, err) ||
        !AS_POOL_NEW(&a->plan.pool, rules, a->task->ntables, err))
        return false;
    for (size_t t = 0; t < a->task->ntables; t++) {
        const struct as_past *past = &origin->tables[t];
        rules[t] = problem->rules[t];
        if (rules[t].is_default && past->count && past->type == AS_DATA_PARALLEL)
            rules[t].types |= AS_TYPE(AS_DATA_PARALLEL); /* it was asked for once */
        if (p->options.freeze_sharding && past->count && !(rules[t].types &= AS_TYPE(past->type)))
            return as_fail(err, AS_BAD_INPUT, "%s is frozen as %s, which it may no longer be",
                           as_table_label(a->task, t).text, as_sharding_names[past->type]);
    }
    problem->rules = rules;
    problem->origin = origin;
    return true;
}

static void warn_of_torchrec(const struct as_planner *p, const struct as_attempt *a)
{
    for (const struct as_shard *s = a->plan.shards; s < a->plan.shards + a->plan.nshards; s++) {
        const struct as_table *table = &a->task->tables[s->table];
        const enum as_sharding type = a->plan.sharding[s->table];
        if (table->dim % 4 != 0)
            as_notice(p->observer,
                      "a dim of %" PRId64
                      " is no multiple of 4, so TorchRec will not take the plan",
                      table->dim);
        else if (!as_torchrec_trains(table, type, as_range_size(s->cols)))
            as_notice(p->observer,
                      "%s may only be cut in ways that TorchRec trains wrongly, so as-export will "
                      "refuse the plan",
                      as_table_label(a->task, s->table).text);
    }
}

static void emit_findings(const struct as_planner *p, const struct as_findings *found,
                          double step_ms, struct as_attempt *a)
{
    if (p->pricer.source == AS_PRICES_STATED)
        as_emit_real(&a->predicted, "lower_bound_ms", floor(found->ideal_ms * 1e6) / 1e6);
    else
        as_emit_real(&a->predicted, "ideal_estimate_ms", as_round_ms(found->ideal_ms));
    if (found->replicated_ms > 0) {
        as_emit_real(&a->predicted, "replicated_step_ms", as_round_ms(found->replicated_ms));
        as_notice(
            p->observer,
            "with --replicate, the predicted step would be %.3g ms in place of %.3g, or %.0f%% "
            "faster; the dense optimizer must then train the replicas",
            found->replicated_ms, step_ms, 100 * (step_ms / found->replicated_ms - 1));
    }
    as_emit_open(&a->notes, "search", '{');
    as_emit_int(&a->notes, "steps", found->steps);
    as_emit_bool(&a->notes, "timed_out", found->timed_out);
    as_emit_close(&a->notes, '}');
}

static bool place_by_search(struct as_planner *p, struct as_attempt *a, struct as_problem *problem,
                            struct as_error *err)
{
    const struct as_plan_options *o = &p->options;
    struct as_findings found;
    double step_ms;
    as_id_shares_start(&p->id_shares, a->task, &p->pricer.profiler, p->observer);
    problem->id_shares = &p->id_shares;
    problem->move_budget = p->move_budget;
    problem->seed = o->seed;
    problem->steps = o->steps ? o->steps : as_search_default_steps(a->task);
    problem->deadline = o->time_limit > 0 ? as_now() + o->time_limit : INFINITY;
    if (p->pricer.source == AS_PRICES_FORMULA && !o->costs.hardware)
        as_notice(p->observer, "costs come from the built-in formula for the " AS_DEFAULT_HARDWARE
                               "; for other hardware, see --hardware and --cost-model");
    if (p->pricer.source == AS_PRICES_STATED && o->replicate)
        as_notice(p->observer, "a cost_ms is for a whole table, so --replicate has no effect");
    if ((o->from && !recall_origin(p, a, problem, err)) ||
        !as_search(problem, &a->plan, &found, err) || !predict(p, a, &step_ms, err))
        return false;
    warn_of_torchrec(p, a);
    emit_findings(p, &found, step_ms, a);
    return !o->from || as_origin_emit(problem->origin, &p->pricer, &p->id_shares, &a->plan, step_ms,
                                      &a->notes, err);
}

static const struct as_algorithm algorithms[] = {
    {"random", place_randomly},
    {"dim_greedy", place_greedily, as_weigh_dim},
    {"size_greedy", place_greedily, as_weigh_size},
    {"lookup_greedy", place_greedily, as_weigh_lookup},
    {"size_lookup_greedy", place_greedily, as_weigh_size_lookup},
    {"autoshard", place_by_policy, .needs = USES_POLICY},
    {"neuroshard", place_as_neuroshard, .needs = USES_COSTS},
    {"search", place_by_search, .needs = USES_COSTS | SEARCHES},
};

struct as_plan_options as_plan_defaults(void)
{
    return (struct as_plan_options){.algs = "search",
                                    .memory_rule = -1,
                                    .cluster = {.comm = -1, .latencies_us = {-1, -1}},
                                    .input = "-"};
}

const struct as_algorithm *as_algorithm_find(const char *name, struct as_error *err)
{
    const char *names[AS_COUNT(algorithms) + 1] = {0};
    int found;
    for (size_t i = 0; i < AS_COUNT(algorithms); i++)
        names[i] = algorithms[i].name;
    return as_parse_choice(name, "--alg", names, &found, err) ? &algorithms[found] : NULL;
}

const char *as_algorithm_name(const struct as_algorithm *algorithm)
{
    return algorithm->name;
}

void as_algorithm_list(struct as_text *names)
{
    for (size_t i = 0; i < AS_COUNT(algorithms); i++)
        as_text_printf(names, "%s%s", i ? ", " : "", algorithms[i].name);
}

static bool load_policy(struct as_planner *p, struct as_error *err)
{
    static const char ours[] = POLICY_FOLDER AS_MODEL_FILE, theirs[] = POLICY_FOLDER "model.tar";
    const char **path = &p->options.checkpoint;
    if (!*path && as_path_exists(ours) && as_path_exists(theirs))
        as_notice(p->observer, "using %s, and not the model.tar beside it", ours);
    if (!*path)
        *path = as_path_exists(ours) ? ours : as_path_exists(theirs) ? theirs : NULL;
    if (!*path)
        return as_fail(err, AS_IO,
                       "--alg autoshard needs a policy, and there is neither %s nor %s; make one "
                       "with as-train, or name one with --checkpointpath",
                       ours, theirs);
    if (as_policy_checkpoint_is_untrained(*path))
        as_notice(p->observer, "%s has had no training, so its plans are no better than chance",
                  *path);
    return as_dense_open_cpu(&p->dense, err) && as_policy_load(&p->policy, &p->dense, *path, err);
}

static bool check_options(struct as_planner *p, unsigned needs, struct as_error *err)
{
    const struct as_plan_options *o = &p->options;
    int64_t budget = 0;
    if (!o->from && (o->max_move || o->freeze_sharding))
        return as_fail(err, AS_USAGE, "--max-move and --freeze-sharding need --from");
    if (o->from && !(needs & SEARCHES))
        return as_fail(err, AS_USAGE, "only --alg search can replan --from");
    if (o->from && strcmp(o->from, "-") == 0 && strcmp(o->input, "-") == 0)
        return as_fail(err, AS_USAGE, "--from and the tasks cannot both be standard input");
    if (o->max_move && strcmp(o->max_move, "0") != 0 &&
        !as_parse_bytes(o->max_move, "--max-move", &budget, err))
        return as_blame_usage(err);
    p->move_budget = o->max_move ? (double)budget : INFINITY;
    if (o->checkpoint && !(needs & USES_POLICY))
        as_notice(p->observer, "only --alg autoshard reads --checkpointpath");
    if ((o->steps || o->time_limit > 0) && !(needs & SEARCHES))
        as_notice(p->observer, "only --alg search reads --steps and --time-limit");
    if (o->replicate && !(needs & SEARCHES))
        as_notice(p->observer, "only --alg search reads --replicate");
    if (p->rulebook.for_all.types & AS_TYPE(AS_DATA_PARALLEL) && o->cluster.comm == AS_COMM_NONE)
        as_notice(p->observer, "--comm none leaves out data_parallel, which would be free");
    return true;
}

/* Replanning keeps the earlier plan's hardware, and with it whatever that plan had overridden. */
static bool open_cluster(struct as_planner *p, unsigned needs, struct as_error *err)
{
    struct as_plan_options *o = &p->options;
    const struct as_cluster_defaults defaults = {
        .hardware = &p->pricer.hardware,
        .earlier = o->from ? &p->archive.items->plan : NULL,
        .is_hardware_named = o->costs.hardware != NULL,
        .wants_links = needs & USES_COSTS || o->costs.estimator != AS_ESTIMATOR_FORMULA,
        .observer = p->observer,
    };
    const double started = as_now();
    if (!o->costs.hardware && defaults.earlier)
        o->costs.hardware = defaults.earlier->hardware;
    if (!as_pricer_open(&p->pricer, o->costs, err)) {
        if (o->costs.hardware && !defaults.is_hardware_named && !p->pricer.hardware.nhosts)
            as_error_prefix(err, "--from: give --hardware in place of the earlier plan's");
        return false;
    }
    p->pricer_seconds = as_now() - started;
    return as_cluster_create(&p->cluster, &o->cluster, defaults, err);
}

bool as_planner_open(struct as_planner *p, const struct as_plan_options *options,
                     const struct as_algorithm *const *chosen, size_t count,
                     const struct as_observer *observer, struct as_error *err)
{
    unsigned needs = 0;
    for (size_t i = 0; i < count; i++)
        needs |= chosen[i]->needs;
    *p = (struct as_planner){
        .options = *options, .observer = observer, .searches = needs & SEARCHES};
    if (!as_rulebook_parse(&p->rulebook, options->sharding, options->pins, options->limits,
                           options->replicate, err) ||
        !check_options(p, needs, err) ||
        (options->from && !as_archive_read(&p->archive, options->from, err)) ||
        !open_cluster(p, needs, err))
        return false;
    const double started = as_now();
    const bool ok = !(needs & USES_POLICY) || load_policy(p, err);
    p->policy_seconds = as_now() - started;
    return ok;
}

void as_planner_close(struct as_planner *p)
{
    as_profiler_free(&p->profiler);
    as_policy_free(&p->policy);
    as_dense_close(&p->dense);
    as_id_shares_close(&p->id_shares);
    as_archive_free(&p->archive);
    as_pricer_close(&p->pricer);
    as_rulebook_free(&p->rulebook);
    as_cluster_free(&p->cluster);
}

static double take_loading_time(struct as_planner *p, unsigned needs)
{
    double *owed = needs & USES_POLICY  ? &p->policy_seconds
                   : needs & USES_COSTS ? &p->pricer_seconds
                                        : NULL;
    const double seconds = owed ? *owed : 0;
    if (owed)
        *owed = 0;
    return seconds;
}

enum as_memory_rule as_planner_memory_rule(const struct as_planner *p, const struct as_task *task)
{
    if (p->options.memory_rule >= 0)
        return (enum as_memory_rule)p->options.memory_rule;
    return p->searches || (task && task->trains) ? AS_MEMORY_TRAINING : AS_MEMORY_WEIGHTS;
}

static void note_memory_rule(const struct as_planner *p, const struct as_attempt *a)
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

/* Only the search can do without a table's receive buffers, by replicating it. */
static double least_common_bytes(const struct as_attempt *a)
{
    return a->algorithm->needs & SEARCHES ? as_task_common_bytes(a->task, &a->plan)
                                          : as_plan_common_bytes(a->task, &a->plan);
}

bool as_planner_run(struct as_planner *p, struct as_attempt *a, struct as_error *err)
{
    const struct as_algorithm *algorithm = a->algorithm;
    const struct as_pricer_options *costs = &p->options.costs;
    const bool is_priced = algorithm->needs & USES_COSTS || costs->cost_model || costs->hardware ||
                           costs->estimator != AS_ESTIMATOR_FORMULA;
    const double started = as_now() - take_loading_time(p, algorithm->needs);
    struct as_problem problem = {a->task, &p->pricer};
    double step_ms;
    if (!as_plan_table_wise(&a->plan, a->task, p->cluster.ndevices, 0, err))
        return false;
    as_cluster_apply(&p->cluster, as_planner_memory_rule(p, a->task), &a->plan);
    a->plan.hardware = costs->hardware;
    note_memory_rule(p, a);
    if (!(problem.rules = as_rules_for(&p->rulebook, a->task, &a->plan, err)) ||
        !as_check_common_memory(&a->plan, least_common_bytes(a), err) ||
        (is_priced && !as_pricer_start(&p->pricer, a->task, p->observer, err)) ||
        !algorithm->place(p, a, &problem, err))
        return as_fail_at(err, "%s", algorithm->name);
    a->plan.seconds = round((as_now() - started) * 1e9) / 1e9;
    a->plan.alg = a->plan.label = algorithm->name;
    if (!as_plan_validate(&a->plan, a->task, err) || !as_plan_check_memory(&a->plan, a->task, err))
        return false;
    if (!as_rules_check(problem.rules, a->task, &a->plan, err))
        return as_fail_at(err, "%s does not follow pins and sharding types, as search does",
                          algorithm->name);
    return !is_priced || a->predicted.length > 0 || predict(p, a, &step_ms, err);
}

void as_attempt_free(struct as_attempt *attempt)
{
    as_plan_free(&attempt->plan);
    as_text_free(&attempt->notes);
    as_text_free(&attempt->predicted);
}
