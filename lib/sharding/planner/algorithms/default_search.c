/* --alg search: builds the problem for planner/search.h from the options, and reports its
 * result. */
#include "core/json_writer.h"
#include "core/machine.h"
#include "core/number.h"
#include "core/unused_options.h"
#include "sharding/plan/torchrec_support.h"
#include "sharding/planner/algorithm.h"
#include "sharding/planner/offload.h"

#include <math.h>
#include <string.h>

struct search_settings {
    double move_budget;
};

static bool open_search(void *state, const struct as_planner *p, struct as_error *err)
{
    const struct as_plan_options *o = &p->options;
    struct search_settings *s = state;
    int64_t budget = 0;
    if (!o->from)
        as_warn_unused(p->observer, AS_NAMES("max-move", "freeze-sharding"), "without --from");
    if (o->max_move && strcmp(o->max_move, "0") != 0 &&
        !as_parse_bytes(o->max_move, "--max-move", &budget, err))
        return as_mark_usage_error(err);
    s->move_budget = o->from && o->max_move ? (double)budget : INFINITY;
    return true;
}

static bool set_up_replan(struct as_planner *p, struct as_plan_attempt *a,
                          struct as_sharding_problem *problem, struct as_error *err)
{
    struct as_replan *replan;
    struct as_constraints *constraints;
    if (!AS_ARENA_NEW(&a->plan.arena, replan, 1, err) ||
        !as_replan_create(replan, &p->previous_plans, a->task, a->number, &a->plan.arena, err) ||
        !AS_ARENA_NEW(&a->plan.arena, constraints, a->task->ntables, err))
        return false;
    for (size_t t = 0; t < a->task->ntables; t++) {
        const struct as_previous_table *previous = &replan->tables[t];
        constraints[t] = problem->constraints[t];
        if (constraints[t].is_default && previous->count && previous->type == AS_DATA_PARALLEL)
            constraints[t].types |= AS_TYPE(AS_DATA_PARALLEL); /* the user has allowed it before */
        if (!p->options.freeze_sharding || !previous->count)
            continue;
        constraints[t].types &= AS_TYPE(previous->type);
        if (!constraints[t].types)
            return as_fail(err, AS_BAD_INPUT,
                           "%s is frozen as %s, which is no longer allowed for it",
                           as_table_label(a->task, t).text, as_sharding_names[previous->type]);
    }
    problem->constraints = constraints;
    problem->replan = replan;
    return true;
}

static void warn_if_unsupported(const struct as_planner *p, const struct as_plan_attempt *a)
{
    for (const struct as_shard *s = a->plan.shards; s < a->plan.shards + a->plan.nshards; s++) {
        const struct as_table *table = &a->task->tables[s->table];
        const enum as_sharding type = a->plan.sharding[s->table];
        if (table->dim % 4 != 0)
            as_warn(p->observer,
                    "dim %" PRId64 " is not a multiple of 4, so TorchRec will reject the plan",
                    table->dim);
        else if (!as_torchrec_supports(table, type, as_range_size(s->cols)))
            as_warn(p->observer,
                    "TorchRec trains every allowed sharding of %s incorrectly, so as-export will "
                    "refuse the plan",
                    as_table_label(a->task, s->table).text);
    }
}

static void warn_if_offloaded(const struct as_planner *p, const struct as_plan_attempt *a)
{
    size_t offloaded = 0;
    for (size_t t = 0, count; t < a->task->ntables; t++)
        offloaded += as_shard_is_on_host(as_plan_shards_of(&a->plan, t, &count));
    if (offloaded > 0)
        as_warn(p->observer,
                "%zu of %zu tables %s in host memory, of which device 0 is taken to have %s",
                offloaded, a->task->ntables, offloaded == 1 ? "is" : "are",
                as_bytes((double)a->plan.capacity[AS_DDR][0]).text);
}

static void emit_stats(const struct as_planner *p, const struct as_search_stats *stats,
                       double step_ms, struct as_plan_attempt *a)
{
    if (p->estimator.source == AS_COST_FROM_TABLES)
        as_json_put_real(&a->predicted, "lower_bound_ms", floor(stats->ideal_ms * 1e6) / 1e6);
    else
        as_json_put_real(&a->predicted, "ideal_estimate_ms",
                         as_round_ms(fmin(stats->ideal_ms, step_ms)));
    if (stats->replicated_ms > 0) {
        as_json_put_real(&a->predicted, "replicated_step_ms", as_round_ms(stats->replicated_ms));
        as_warn(p->observer,
                "with --replicate, the predicted step would be %.3g ms instead of %.3g, or "
                "%.0f%% faster; the dense optimizer must then train the replicas",
                stats->replicated_ms, step_ms, 100 * (step_ms / stats->replicated_ms - 1));
    }
    as_json_begin(&a->notes, "search", '{');
    as_json_put_int(&a->notes, "steps", stats->steps);
    as_json_put_bool(&a->notes, "timed_out", stats->timed_out);
    as_json_end(&a->notes, '}');
}

static bool place(struct as_planner *p, struct as_plan_attempt *a,
                  struct as_sharding_problem *problem, struct as_error *err)
{
    const struct as_plan_options *o = &p->options;
    const struct search_settings *s = a->state;
    struct as_search_stats stats;
    double step_ms;
    as_id_shares_start(&p->id_shares, a->task, &p->estimator.profiler, p->observer);
    problem->id_shares = &p->id_shares;
    problem->move_budget = s->move_budget;
    problem->seed = o->seed;
    problem->steps = o->steps ? o->steps : as_search_default_steps(a->task);
    problem->deadline = o->time_limit > 0 ? as_now() + o->time_limit : INFINITY;
    if (p->estimator.source == AS_COST_FROM_FORMULA && !o->costs.hardware)
        as_warn(p->observer, "costs come from the built-in formula for the " AS_DEFAULT_HARDWARE
                             "; for other hardware, see --hardware and --cost-model");
    if (p->estimator.source == AS_COST_FROM_TABLES)
        as_warn_unused(p->observer, AS_NAMES("replicate"),
                       "on tables that state a cost_ms, which is for a whole table");
    if (o->from && !set_up_replan(p, a, problem, err))
        return false;
    if (!as_search_with_offload(problem, &a->plan, &stats, err) ||
        !as_planner_predict(p, a, &step_ms, err))
        return false;
    warn_if_unsupported(p, a);
    warn_if_offloaded(p, a);
    emit_stats(p, &stats, step_ms, a);
    return !o->from || as_replan_emit(problem->replan, &p->estimator, &p->id_shares, &a->plan,
                                      step_ms, &a->notes, err);
}

const struct as_algorithm as_algorithm_search = {
    .name = "search",
    .summary = "minimises the predicted step time over all sharding types",
    .options = AS_NAMES("steps", "time-limit", "replicate", "from", "max-move", "freeze-sharding"),
    .uses_costs = true,
    .counts_training_memory = true,
    .state_size = sizeof(struct search_settings),
    .open = open_search,
    .place = place,
};
