/* The search, which makes the step's critical path as short as it can:
 *
 *     sharding_options.h   lists and prices the ways to cut each table
 *     proposer.h           proposes an option for every table, in many ways
 *     partition.h          places a proposal's blocks greedily
 *     anneal.h             improves the best few of those partitions
 *
 * A cost model's loads are not quite sums, so the plan is then priced whole and corrected, in
 * turns. At last the greedy rules' plans, and the earlier one, get the chance to beat the result.
 */
#include "core/machine.h"
#include "core/number.h"
#include "sharding/plan/memory_limit.h"
#include "sharding/plan/greedy.h"
#include "sharding/planner/anneal.h"
#include "sharding/planner/branch_and_bound.h"
#include "sharding/planner/proposer.h"

#include <math.h>
#include <string.h>

#define GOOD_ENOUGH 0.002 /* a gap to the lowest bound that is not worth closing */
#define TIGHT 0.9         /* of a device's cap */

/* Heats, as anneal.h counts them. A hot run's lies between the last and 1. */
#define COOL 0.01
#define WARM 0.06
#define LEAST_HOT 0.12

enum { KEPT_STARTS = 4, STEPS_TO_VARY_A_TABLE = 25000, MODEL_CORRECTIONS = 6 };

struct search {
    const struct as_sharding_problem *problem;
    struct as_plan *plan; /* the best so far, if its score is finite */
    double score, step_ms;

    struct as_search_space space;
    struct as_partition partition;
    struct as_proposer proposer;
    struct as_annealer annealer;
    struct as_partition_snapshot starts[KEPT_STARTS]; /* the best first */
    double lowest_bound_ms;                 /* of any proposal */
    int64_t first_step, budget;             /* of the present search */

    struct as_plan scratch;
    struct as_prediction forecast;
    struct as_pool pool;
};

int64_t as_search_default_steps(const struct as_task *task)
{
    return 2000000 + 2500 * (int64_t)task->ntables;
}

static int64_t share_of_budget(const struct search *s, double share)
{
    return (int64_t)((double)s->budget * share);
}

static int64_t steps_taken(const struct search *s)
{
    return s->partition.steps - s->first_step;
}

static bool is_late(struct search *s)
{
    return s->annealer.timed_out |= as_now() > s->problem->deadline;
}

static bool fits(const struct search *s)
{
    return s->starts->outcome.excess == 0;
}

static int64_t count_blocks(const struct search *s)
{
    int64_t blocks = 0;
    for (size_t t = 0; t < s->problem->task->ntables; t++)
        blocks += s->partition.tables[t].option->blocks;
    return blocks;
}

/* Saves the partition in place of start `i`, if it is better, and moves that up the order. */
static void replace_start(struct search *s, int i)
{
    if (!as_rating_beats(as_partition_rating(&s->partition), s->starts[i].outcome, 0))
        return;
    as_partition_save(&s->partition, &s->starts[i]);
    for (; i > 0 && as_rating_beats(s->starts[i].outcome, s->starts[i - 1].outcome, 0); i--) {
        const struct as_partition_snapshot better = s->starts[i];
        s->starts[i] = s->starts[i - 1];
        s->starts[i - 1] = better;
    }
}

/* Partitions the proposer's options, and descends briefly. */
static void try_start(struct search *s)
{
    as_partition_greedily(&s->partition, s->proposer.options);
    as_anneal(&s->annealer, AS_MIN(100 * count_blocks(s), share_of_budget(s, 0.02)), COOL);
    replace_start(s, KEPT_STARTS - 1);
}

static bool is_memory_tight(struct search *s)
{
    const struct as_critical_path *path = &s->partition.path;
    as_partition_restore(&s->partition, s->starts);
    for (int d = 0; d < path->ndevices; d++)
        if (path->devices[d].bytes + path->now.common_bytes > TIGHT * path->devices[d].capacity)
            return true;
    return false;
}

/* Smaller shards are proposed once if memory is tight, and then for as long as nothing fits. */
static void try_proposals(struct search *s, double worth_ms)
{
    static const double sizes[] = {INFINITY, 0.5, 0.25, 0.1, 0.01}; /* of a device */
    for (size_t i = 0; i < AS_COUNT(sizes); i++) {
        const int64_t end = steps_taken(s) + share_of_budget(s, i == 0 ? 0.2 : 0.08);
        as_propose(&s->proposer, sizes[i] * s->partition.path.mean_capacity);
        s->lowest_bound_ms = fmin(s->lowest_bound_ms, s->proposer.floor_ms);
        for (size_t k = 0; k < s->proposer.count && (k == 0 || steps_taken(s) < end); k++) {
            const struct as_proposal *proposal = &s->proposer.proposals[k];
            const bool has_start = isfinite(s->starts->outcome.excess);
            if (proposal->bound_ms >= (fits(s) ? s->starts->outcome.score : worth_ms) ||
                (has_start && is_late(s)))
                break;
            as_proposal_choose(&s->proposer, proposal);
            try_start(s);
        }
        if (isinf(s->starts->outcome.excess) || (fits(s) && (i > 0 || !is_memory_tight(s))))
            break;
    }
}

static bool is_good_enough(const struct search *s)
{
    return fits(s) && s->starts->outcome.score <= s->lowest_bound_ms * (1 + GOOD_ENOUGH);
}

static void try_variations(struct search *s)
{
    const int64_t most =
        steps_taken(s) + STEPS_TO_VARY_A_TABLE * (int64_t)s->problem->task->ntables;
    const int64_t end = AS_MIN(share_of_budget(s, 0.35), most);
    while (s->space.has_choices && steps_taken(s) < end && !is_good_enough(s) && !is_late(s)) {
        double loads[AS_STAGES];
        as_proposal_perturb(&s->proposer, &s->annealer.random);
        s->partition.steps += 16 + 2 * (int64_t)s->problem->task->ntables;
        const double bound_ms = as_balanced_step_ms(&s->partition.path, s->proposer.options, 1, loads);
        if (!fits(s) || bound_ms < s->starts->outcome.score)
            try_start(s);
    }
}

/* True if the task is so small that every partition could be tried. */
static bool try_all(struct search *s)
{
    if (s->problem->task->ntables > AS_MAX_EXHAUSTIVE_TABLES || s->problem->origin || is_late(s))
        return false;
    return as_branch_and_bound(&s->partition, s->starts, GOOD_ENOUGH,
                               share_of_budget(s, fits(s) ? 0.3 : 2));
}

/* In ever longer runs, mostly from the best start. Few blocks freeze in whatever basin they are in,
 * so their runs stay short and many, and every other one is hot and takes its turn among the
 * starts. While nothing fits, it goes on past its budget. */
static void anneal_starts(struct search *s)
{
    const int64_t end = AS_MAX(share_of_budget(s, 0.95), steps_taken(s) + share_of_budget(s, 0.3));
    const int64_t last_end = AS_MAX(end, share_of_budget(s, 5));
    as_partition_restore(&s->partition, s->starts);
    const int64_t blocks = count_blocks(s), longest = 50 * blocks * blocks;
    int64_t length = 400 * blocks;
    for (int run = 0; !is_good_enough(s) && !is_late(s); run++) {
        const int64_t left = (fits(s) ? end : last_end) - steps_taken(s);
        const bool is_last = left < 2 * length;
        const int turn = run % 2 == 0 || is_last ? 0 : run / 2 % KEPT_STARTS;
        const int i = isinf(s->starts[turn].outcome.excess) ? 0 : turn;
        const bool is_hot = run % 2 == 1 && length >= longest / 5 && !s->problem->origin;
        if (left < 64 * blocks)
            break;
        as_partition_restore(&s->partition, &s->starts[i]);
        as_anneal(&s->annealer, is_last ? left : length,
                  is_hot ? pow(LEAST_HOT, as_random_real(&s->annealer.random)) : WARM);
        replace_start(s, i);
        length = AS_MAX(length, AS_MIN(3 * length, longest));
    }
}

/* Leaves the best partition that it finds, if any proposal's bound is below `worth_ms`. */
static bool find_partition(struct search *s, double worth_ms)
{
    try_proposals(s, worth_ms);
    if (isinf(s->starts->outcome.excess))
        return false;
    try_variations(s);
    if (!try_all(s))
        anneal_starts(s);
    as_partition_restore(&s->partition, s->starts);
    return true;
}

static void start_search(struct search *s, int64_t budget)
{
    s->first_step = s->partition.steps;
    s->budget = budget;
    s->lowest_bound_ms = INFINITY;
    for (int i = 0; i < KEPT_STARTS; i++)
        s->starts[i].outcome = (struct as_plan_rating){INFINITY, INFINITY};
}

/* A shard may be one that TorchRec trains wrongly only if its table's rule left no choice. */
static bool is_trainable(const struct search *s, const struct as_plan *plan)
{
    for (const struct as_shard *shard = plan->shards; shard < plan->shards + plan->nshards;
         shard++) {
        const struct as_table *table = &s->problem->task->tables[shard->table];
        const struct as_sharding_option *simplest = s->space.tables[shard->table].items;
        if (!as_torchrec_supports(table, plan->sharding[shard->table], as_range_size(shard->cols)) &&
            as_torchrec_supports(table, simplest->type, table->dim / simplest->blocks))
            return false;
    }
    return true;
}

static bool is_allowed(const struct search *s, struct as_plan *plan)
{
    const struct as_sharding_problem *p = s->problem;
    struct as_error ignored;
    return as_plan_validate(plan, p->task, &ignored) && is_trainable(s, plan) &&
           as_plan_check_memory(plan, p->task, &ignored) &&
           as_constraints_check(p->rules, p->task, plan, &ignored);
}

/* Takes a plan over if it is allowed, and is the best so far. */
static bool consider(struct search *s, struct as_plan *plan, struct as_error *err)
{
    const struct as_sharding_problem *p = s->problem;
    const double moved = p->origin ? as_plan_moved_bytes(p->origin, p->task, plan) : 0;
    if (!is_allowed(s, plan) || moved > p->move_budget)
        return true;
    if (!as_estimate_plan(p->pricer, plan, &s->pool, &s->forecast, err))
        return false;
    const double score = as_add_migration_penalty(&s->space, s->forecast.step_ms, moved);
    if (score >= s->score)
        return true;
    if (plan->nshards > s->plan->nshards &&
        !AS_POOL_NEW(&s->plan->pool, s->plan->shards, plan->nshards, err))
        return false;
    s->score = score;
    s->step_ms = s->forecast.step_ms;
    s->plan->nshards = plan->nshards;
    memcpy(s->plan->shards, plan->shards, plan->nshards * sizeof *plan->shards);
    memcpy(s->plan->sharding, plan->sharding, p->task->ntables * sizeof *plan->sharding);
    return true;
}

/* Makes the devices' compute what the model says of their whole loads. */
static void correct_offsets(struct search *s)
{
    struct as_critical_path *path = &s->partition.path;
    for (int d = 0; d < path->ndevices; d++)
        path->devices[d].offset_ms +=
            s->forecast.compute_ms[d] - path->stages[AS_COMPUTE_STAGE].loads[d];
    as_partition_recompute(&s->partition);
}

/* Considers the partition, and then its corrections. */
static bool polish(struct search *s, struct as_error *err)
{
    const int corrections = s->problem->pricer->source == AS_COST_FROM_MODEL ? MODEL_CORRECTIONS : 0;
    const int64_t brief = AS_MIN(200 * count_blocks(s), share_of_budget(s, 0.01));
    for (int round = 0; as_partition_rating(&s->partition).excess == 0; round++) {
        as_anneal_refine(&s->annealer, brief * (s->problem->origin ? 4 : 1));
        if (!as_partition_to_plan(&s->partition, &s->scratch, err) || !consider(s, &s->scratch, err))
            return false;
        if (round == corrections || s->annealer.timed_out || !s->forecast.compute_ms)
            break;
        correct_offsets(s);
        as_anneal(&s->annealer, brief, 0);
    }
    return true;
}

/* Each table's earlier option, as nearly as it has one. A new table takes its simplest. */
static void recall_options(struct search *s)
{
    for (size_t t = 0; t < s->problem->task->ntables; t++) {
        const struct as_previous_table *past = &s->problem->origin->tables[t];
        const struct as_option_list *options = &s->space.tables[t];
        const bool is_renamed = past->type == AS_TABLE_WISE && s->space.is_whole_column_wise;
        const enum as_sharding type = is_renamed ? AS_COLUMN_WISE : past->type;
        double least = INFINITY;
        s->proposer.options[t] = options->items;
        for (size_t i = 0; past->count > 0 && i < options->count; i++) {
            const struct as_sharding_option *o = &options->items[i];
            const double width = (double)s->problem->task->tables[t].dim / o->blocks;
            const double gap = fabs(width - (double)as_range_size(past->shards->cols));
            if (o->type == type && gap < least) {
                least = gap;
                s->proposer.options[t] = o;
            }
        }
    }
}

static bool consider_earlier(struct search *s, struct as_error *err)
{
    const struct as_sharding_problem *p = s->problem;
    struct as_plan plan;
    bool exists = false;
    bool ok = as_replan_baseline(p->origin, p->id_shares, s->plan, &plan, &exists, err);
    exists &=
        plan.ndevices == s->plan->ndevices &&
        as_plan_devices_per_host(&p->origin->earlier->plan) == as_plan_devices_per_host(&plan);
    for (size_t t = 0; ok && t < p->task->ntables; t++)
        exists &= plan.sharding[t] == AS_TABLE_WISE ||
                  (p->pricer->source != AS_COST_FROM_TABLES &&
                   (plan.sharding[t] != AS_DATA_PARALLEL || plan.topology.has_links));
    memcpy(plan.capacity, s->plan->capacity, sizeof plan.capacity);
    ok = ok && (!exists || consider(s, &plan, err));
    as_plan_free(&plan);
    return ok;
}

static bool consider_greedy_rules(struct search *s, struct as_error *err)
{
    static as_greedy_cost *const rules[] = {as_greedy_cost_lookup, as_greedy_cost_size_lookup, as_greedy_cost_size,
                                      as_greedy_cost_dim};
    const struct as_task *task = s->problem->task;
    bool ok = true;
    for (size_t i = 0; ok && i < AS_COUNT(rules); i++) {
        struct as_plan plan;
        struct as_error ignored;
        ok = as_plan_table_wise_like(&plan, task, s->plan, err) &&
             (!as_place_greedily(&plan, task, rules[i], &ignored) || consider(s, &plan, err));
        as_plan_free(&plan);
    }
    return ok;
}

static bool refuse(const struct search *s, struct as_error *err)
{
    const struct as_partition *p = &s->partition;
    const struct as_path_device *devices = p->path.devices;
    size_t largest = 0;
    double largest_bytes = 0;
    int fullest = 0;
    if (p->path.now.moved_bytes > s->problem->move_budget)
        return as_fail(err, AS_NO_FIT,
                       "the nearest plan found moves %s, and the budget is %s; raise --max-move",
                       as_bytes(p->path.now.moved_bytes).text,
                       as_bytes(s->problem->move_budget).text);
    for (int d = 1; d < p->path.ndevices; d++)
        if (devices[d].bytes - devices[d].capacity >
            devices[fullest].bytes - devices[fullest].capacity)
            fullest = d;
    for (size_t t = 0; t < s->problem->task->ntables; t++) {
        const struct as_table_placement *a = &p->tables[t];
        double bytes = 0;
        for (int b = 0; b < a->option->blocks; b++)
            if (a->devices[b] <= fullest && fullest < a->devices[b] + a->option->span)
                bytes += as_option_cost(a->option, fullest - a->devices[b]).bytes;
        largest = bytes > largest_bytes ? t : largest;
        largest_bytes = fmax(bytes, largest_bytes);
    }
    const bool is_pinned = s->problem->rules[largest].device >= 0;
    const char *remedy = is_pinned                           ? "or lift a pin"
                         : s->annealer.timed_out             ? "--ndevices or --time-limit"
                         : isfinite(s->problem->move_budget) ? "--ndevices or --max-move"
                                                             : "--ndevices or --steps";
    return as_fail(err, AS_NO_FIT,
                   "no plan was found within the caps: in the nearest, device %d would hold %s and "
                   "has room for %s, and %s%s takes %s there; raise --max-memory, %s",
                   fullest, as_bytes(devices[fullest].bytes + p->path.now.common_bytes).text,
                   as_memory_limit_phrase(s->plan, fullest).text,
                   as_table_label(s->problem->task, largest).text,
                   is_pinned ? ", which is pinned," : "", as_bytes(largest_bytes).text, remedy);
}

/* The partition's shards, spread evenly. Under a model, they cost more together than alone. */
static double ideal_ms(struct search *s)
{
    const struct as_critical_path *path = &s->partition.path;
    double loads[AS_STAGES], offsets = 0, alone = 1e-300;
    for (size_t t = 0; t < s->problem->task->ntables; t++)
        alone += (s->proposer.options[t] = s->partition.tables[t].option)->total.ms;
    for (int d = 0; s->problem->pricer->source == AS_COST_FROM_MODEL && d < path->ndevices; d++)
        offsets += path->devices[d].offset_ms * path->devices[d].speed;
    return fmin(as_balanced_step_ms(path, s->proposer.options, 1 + offsets / alone, loads), s->step_ms);
}

/* A shorter search, with the replicas that were not asked for. Its plan is only priced. */
static bool try_replicas(struct search *s, double *replicated_ms, struct as_error *err)
{
    const double worth_ms = s->step_ms / (1 + AS_MIN_REPORTED_GAIN);
    bool has_any = false;
    for (size_t t = 0; t < s->problem->task->ntables; t++) {
        has_any |= s->space.tables[t].has_unasked_replica;
        s->space.tables[t].count += s->space.tables[t].has_unasked_replica;
    }
    start_search(s, s->problem->steps / 5);
    if (!has_any || is_late(s) || !find_partition(s, worth_ms) || !fits(s) ||
        s->partition.path.stages[as_values_stage(AS_DATA_PARALLEL)].now.shards == 0)
        return true;
    if (!as_partition_to_plan(&s->partition, &s->scratch, err) ||
        !as_estimate_plan(s->problem->pricer, &s->scratch, &s->pool, &s->forecast, err))
        return false;
    *replicated_ms = s->forecast.step_ms < worth_ms ? s->forecast.step_ms : 0;
    return true;
}

static bool create(struct search *s, struct as_error *err)
{
    bool ok = as_plan_table_wise_like(&s->scratch, s->problem->task, s->plan, err) &&
              as_search_space_create(&s->space, s->problem, &s->scratch, err) &&
              as_partition_create(&s->partition, &s->space, &s->pool, err) &&
              as_proposer_create(&s->proposer, &s->partition.path, &s->pool, err) &&
              as_annealer_create(&s->annealer, &s->partition, &s->pool, err);
    for (int i = 0; ok && i < KEPT_STARTS; i++)
        ok = as_partition_snapshot_create(&s->starts[i], &s->space, &s->pool, err);
    return ok;
}

static bool run(struct search *s, struct as_search_stats *findings, struct as_error *err)
{
    start_search(s, s->problem->steps);
    if (s->problem->origin) {
        if (!consider_earlier(s, err))
            return false;
        recall_options(s);
        try_start(s);
    }
    find_partition(s, INFINITY);
    if (!polish(s, err) || !consider_greedy_rules(s, err))
        return false;
    if (isinf(s->score))
        return refuse(s, err);
    *findings = (struct as_search_stats){
        .steps = s->partition.steps,
        .timed_out = s->annealer.timed_out,
        .ideal_ms = ideal_ms(s),
    };
    return try_replicas(s, &findings->replicated_ms, err);
}

bool as_search(const struct as_sharding_problem *problem, struct as_plan *plan, struct as_search_stats *findings,
               struct as_error *err)
{
    struct search s = {.problem = problem, .plan = plan, .score = INFINITY};
    const bool ok = create(&s, err) && run(&s, findings, err);
    as_search_space_free(&s.space);
    as_plan_free(&s.scratch);
    as_pool_clear(&s.pool);
    return ok;
}
