/* The default algorithm: sets planner/search.h its problem, and reports what it found. */
#include "core/emit.h"
#include "core/machine.h"
#include "core/number.h"
#include "core/unused_options.h"
#include "sharding/planner/algorithm.h"
#include "sharding/planner/enumerator.h"

#include <math.h>
#include <string.h>

struct state {
    double move_budget;
};

static bool open_search(void *state, const struct as_planner *p, struct as_error *err)
{
    const struct as_plan_options *o = &p->options;
    struct state *s = state;
    int64_t budget = 0;
    if (!o->from)
        as_warn_unused(p->observer, AS_NAMES("max-move", "freeze-sharding"), "without --from");
    if (o->max_move && strcmp(o->max_move, "0") != 0 &&
        !as_parse_bytes(o->max_move, "--max-move", &budget, err))
        return as_blame_usage(err);
    s->move_budget = o->from && o->max_move ? (double)budget : INFINITY;
    return true;
}

static bool recall_origin(struct as_planner *p, struct as_plan_attempt *a, struct as_sharding_problem *problem,
                          struct as_error *err)
{
    struct as_replan *origin;
    struct as_constraints *rules;
    if (!AS_POOL_NEW(&a->plan.pool, origin, 1, err) ||
        !as_replan_create(origin, &p->archive, a->task, a->number, &a->plan.pool, err) ||
        !AS_POOL_NEW(&a->plan.pool, rules, a->task->ntables, err))
        return false;
    for (size_t t = 0; t < a->task->ntables; t++) {
        const struct as_previous_table *past = &origin->tables[t];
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

static void warn_of_torchrec(const struct as_planner *p, const struct as_plan_attempt *a)
{
    for (const struct as_shard *s = a->plan.shards; s < a->plan.shards + a->plan.nshards; s++) {
        const struct as_table *table = &a->task->tables[s->table];
        const enum as_sharding type = a->plan.sharding[s->table];
        if (table->dim % 4 != 0)
            as_notice(p->observer,
                      "a dim of %" PRId64
                      " is no multiple of 4, so TorchRec will not take the plan",
                      table->dim);
        else if (!as_torchrec_supports(table, type, as_range_size(s->cols)))
            as_notice(p->observer,
                      "%s may only be cut in ways that TorchRec trains wrongly, so as-export will "
                      "refuse the plan",
                      as_table_label(a->task, s->table).text);
    }
}

static void emit_findings(const struct as_planner *p, const struct as_search_stats *found,
                          double step_ms, struct as_plan_attempt *a)
{
    if (p->pricer.source == AS_COST_FROM_TABLES)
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

static bool place(struct as_planner *p, struct as_plan_attempt *a, struct as_sharding_problem *problem,
                  struct as_error *err)
{
    const struct as_plan_options *o = &p->options;
    const struct state *s = a->state;
    struct as_search_stats found;
    double step_ms;
    as_id_shares_start(&p->id_shares, a->task, &p->pricer.profiler, p->observer);
    problem->id_shares = &p->id_shares;
    problem->move_budget = s->move_budget;
    problem->seed = o->seed;
    problem->steps = o->steps ? o->steps : as_search_default_steps(a->task);
    problem->deadline = o->time_limit > 0 ? as_now() + o->time_limit : INFINITY;
    if (p->pricer.source == AS_COST_FROM_FORMULA && !o->costs.hardware)
        as_notice(p->observer, "costs come from the built-in formula for the " AS_DEFAULT_HARDWARE
                               "; for other hardware, see --hardware and --cost-model");
    if (p->pricer.source == AS_COST_FROM_TABLES)
        as_warn_unused(p->observer, AS_NAMES("replicate"),
                       "on tables that state a cost_ms, which is for a whole table");
    if ((o->from && !recall_origin(p, a, problem, err)) ||
        !as_search(problem, &a->plan, &found, err) || !as_planner_predict(p, a, &step_ms, err))
        return false;
    warn_of_torchrec(p, a);
    emit_findings(p, &found, step_ms, a);
    return !o->from || as_replan_emit(problem->origin, &p->pricer, &p->id_shares, &a->plan, step_ms,
                                      &a->notes, err);
}

const struct as_algorithm as_algorithm_search = {
    .name = "search",
    .summary = "minimizes the predicted step over all sharding types",
    .options = AS_NAMES("steps", "time-limit", "replicate", "from", "max-move", "freeze-sharding"),
    .uses_costs = true,
    .counts_training_memory = true,
    .state_size = sizeof(struct state),
    .open = open_search,
    .place = place,
};
