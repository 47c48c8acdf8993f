/* The search, which minimises the critical path of a training step:
 *
 *     1. The enumerator lists each table's sharding options, with their perf and storage.
 *     2. The proposer chooses an option for every table, in many ways.
 *     3. The partitioner places each proposal greedily, and the best few become starts.
 *     4. Branch and bound solves a small task exactly; otherwise the starts are annealed.
 *     5. A cost model does not predict a load as the sum of its shards, so the search
 *        alternates between estimating whole loads and annealing with that correction.
 *
 * The previous plan and the greedy heuristics' plans also compete with the result. Effort is
 * counted in steps and not in seconds, so that a seed always gives the same plan. */
#include "core/machine.h"
#include "core/number.h"
#include "sharding/plan/greedy.h"
#include "sharding/plan/memory_limit.h"
#include "sharding/plan/torchrec_support.h"
#include "sharding/planner/anneal.h"
#include "sharding/planner/branch_and_bound.h"
#include "sharding/planner/partitioner.h"
#include "sharding/planner/proposer.h"

#include <math.h>
#include <string.h>

#define GOOD_ENOUGH 0.002 /* a relative gap to the lowest bound that is not worth closing */
#define TIGHT 0.9         /* the fraction of a device's limit above which memory is tight */

/* Initial temperatures, as as_anneal's `heat`. A hot run draws one between MIN_HOT and 1. */
#define COOL 0.01
#define WARM 0.06
#define MIN_HOT 0.12

enum { KEPT_STARTS = 4, PERTURB_STEPS_PER_TABLE = 25000, MODEL_CORRECTIONS = 6 };

struct plan_search {
    const struct as_sharding_problem *problem;
    struct as_plan *plan; /* the best so far, if its score is finite */
    double score, step_ms;

    struct as_search_space space;
    struct as_partition partition;
    struct as_proposer proposer;
    struct as_annealer annealer;
    struct as_partition_snapshot starts[KEPT_STARTS]; /* the best first */
    double lowest_bound_ms;                           /* of any proposal */
    int64_t first_step, budget;                       /* in steps, for the current search */

    struct as_plan scratch;
    struct as_prediction prediction;
    struct as_mem_arena arena;
};

int64_t as_search_default_steps(const struct as_task *task)
{
    return 2000000 + 2500 * (int64_t)task->ntables;
}

static int64_t budget_fraction(const struct plan_search *s, double fraction)
{
    return (int64_t)((double)s->budget * fraction);
}

static int64_t steps_taken(const struct plan_search *s)
{
    return s->partition.steps - s->first_step;
}

static bool is_past_deadline(struct plan_search *s)
{
    return s->annealer.timed_out |= as_now() > s->problem->deadline;
}

static bool fits(const struct plan_search *s)
{
    return s->starts->rating.excess == 0;
}

static int64_t count_blocks(const struct plan_search *s)
{
    int64_t blocks = 0;
    for (size_t t = 0; t < s->problem->task->ntables; t++)
        blocks += s->partition.tables[t].option->blocks;
    return blocks;
}

/* Replaces start `i` with the current partition if that is better, keeping the starts sorted. */
static void replace_start(struct plan_search *s, int i)
{
    if (!as_rating_beats(as_partition_rating(&s->partition), s->starts[i].rating, 0))
        return;
    as_partition_save(&s->partition, &s->starts[i]);
    for (; i > 0 && as_rating_beats(s->starts[i].rating, s->starts[i - 1].rating, 0); i--) {
        const struct as_partition_snapshot better = s->starts[i];
        s->starts[i] = s->starts[i - 1];
        s->starts[i - 1] = better;
    }
}

/* Partitions the current proposal, anneals it briefly, and keeps it if it is among the best. */
static void try_start(struct plan_search *s)
{
    as_partition_greedily(&s->partition, s->proposer.options);
    as_anneal(&s->annealer, AS_MIN(100 * count_blocks(s), budget_fraction(s, 0.02)), COOL);
    replace_start(s, KEPT_STARTS - 1);
}

static bool is_memory_tight(struct plan_search *s)
{
    const struct as_critical_path *path = &s->partition.path;
    as_partition_restore(&s->partition, s->starts);
    for (int d = 0; d < path->ndevices; d++)
        if (path->devices[d].bytes + path->now.common_bytes > TIGHT * path->devices[d].capacity ||
            path->devices[d].host_bytes > TIGHT * path->devices[d].host_capacity)
            return true;
    return false;
}

/* Tries the proposals in order of their bounds. Proposals with smaller shards follow once if memory
 * is tight, and then for as long as nothing fits. */
static void try_proposals(struct plan_search *s, double cutoff_ms)
{
    static const double sizes[] = {INFINITY, 0.5, 0.25, 0.1, 0.01}; /* of the mean memory limit */
    for (size_t i = 0; i < AS_COUNT(sizes); i++) {
        const int64_t end = steps_taken(s) + budget_fraction(s, i == 0 ? 0.2 : 0.08);
        as_propose(&s->proposer, sizes[i] * s->partition.path.mean_capacity);
        s->lowest_bound_ms = fmin(s->lowest_bound_ms, s->proposer.min_bound_ms);
        for (size_t k = 0; k < s->proposer.count && (k == 0 || steps_taken(s) < end); k++) {
            const struct as_proposal *proposal = &s->proposer.proposals[k];
            const bool has_start = isfinite(s->starts->rating.excess);
            if (proposal->bound_ms >= (fits(s) ? s->starts->rating.score : cutoff_ms) ||
                (has_start && is_past_deadline(s)))
                break;
            as_proposal_choose(&s->proposer, proposal);
            try_start(s);
        }
        if (isinf(s->starts->rating.excess))
            break; /* no proposal was worth trying */
        if (fits(s) && (i > 0 || !is_memory_tight(s)))
            break;
    }
}

static bool should_stop(struct plan_search *s)
{
    const double good_enough_ms = s->lowest_bound_ms * (1 + GOOD_ENOUGH);
    return (fits(s) && s->starts->rating.score <= good_enough_ms) || is_past_deadline(s);
}

static void try_perturbations(struct plan_search *s)
{
    const int64_t max_end =
        steps_taken(s) + PERTURB_STEPS_PER_TABLE * (int64_t)s->problem->task->ntables;
    const int64_t end = AS_MIN(budget_fraction(s, 0.35), max_end);
    while (s->space.has_choices && steps_taken(s) < end && !should_stop(s)) {
        as_proposal_perturb(&s->proposer, &s->annealer.random);
        s->partition.steps += 16 + 2 * (int64_t)s->problem->task->ntables;
        const double bound_ms = as_balanced_step_ms(&s->partition.path, s->proposer.options, 1);
        if (!fits(s) || bound_ms < s->starts->rating.score)
            try_start(s);
    }
}

/* True if the task is so small that every partition could be tried. */
static bool try_exhaustive(struct plan_search *s)
{
    if (s->problem->task->ntables > AS_MAX_EXHAUSTIVE_TABLES || s->problem->replan ||
        is_past_deadline(s))
        return false;
    return as_branch_and_bound(&s->partition, s->starts, GOOD_ENOUGH,
                               budget_fraction(s, fits(s) ? 0.3 : 2));
}

/* Anneals in runs of increasing length, mostly from the best start. A partition with few blocks
 * freezes in the nearest local minimum, so it gets many short runs, and every other run is hot and
 * rotates through the starts. While nothing fits, annealing continues for up to 5 times the
 * budget. */
static void anneal_starts(struct plan_search *s)
{
    const int64_t end = AS_MAX(budget_fraction(s, 0.95), steps_taken(s) + budget_fraction(s, 0.3));
    const int64_t last_end = AS_MAX(end, budget_fraction(s, 5));
    as_partition_restore(&s->partition, s->starts);
    const int64_t blocks = count_blocks(s), longest = 50 * blocks * blocks;
    int64_t length = 400 * blocks;
    for (int run = 0; !should_stop(s); run++) {
        const int64_t left = (fits(s) ? end : last_end) - steps_taken(s);
        const bool is_last = left < 2 * length;
        const int pick = run % 2 == 0 || is_last ? 0 : run / 2 % KEPT_STARTS;
        const int i = isinf(s->starts[pick].rating.excess) ? 0 : pick;
        const bool is_hot = run % 2 == 1 && length >= longest / 5 && !s->problem->replan;
        if (left < 64 * blocks)
            break;
        as_partition_restore(&s->partition, &s->starts[i]);
        as_anneal(&s->annealer, is_last ? left : length,
                  is_hot ? pow(MIN_HOT, as_random_real(&s->annealer.random)) : WARM);
        replace_start(s, i);
        length = AS_MAX(length, AS_MIN(3 * length, longest));
    }
}

/* Leaves the best result in s->partition. False if no proposal's bound is below `cutoff_ms`. */
static bool find_partition(struct plan_search *s, double cutoff_ms)
{
    try_proposals(s, cutoff_ms);
    if (isinf(s->starts->rating.excess))
        return false;
    try_perturbations(s);
    if (!try_exhaustive(s))
        anneal_starts(s);
    as_partition_restore(&s->partition, s->starts);
    return true;
}

static void start_search(struct plan_search *s, int64_t budget)
{
    s->first_step = s->partition.steps;
    s->budget = budget;
    s->lowest_bound_ms = INFINITY;
    for (int i = 0; i < KEPT_STARTS; i++)
        s->starts[i].rating = AS_WORST_RATING;
}

/* A shard that TorchRec trains incorrectly is allowed only if the constraints left no choice. */
static bool is_supported(const struct plan_search *s, const struct as_plan *plan)
{
    for (const struct as_shard *shard = plan->shards; shard < plan->shards + plan->nshards;
         shard++) {
        const struct as_table *table = &s->problem->task->tables[shard->table];
        const struct as_sharding_option *simplest = s->space.tables[shard->table].items;
        if (!as_torchrec_supports(table, plan->sharding[shard->table],
                                  as_range_size(shard->cols)) &&
            as_torchrec_supports(table, simplest->type, table->dim / simplest->blocks))
            return false;
    }
    return true;
}

static bool is_valid(const struct plan_search *s, struct as_plan *plan)
{
    const struct as_sharding_problem *p = s->problem;
    struct as_error ignored;
    return as_plan_validate(plan, p->task, &ignored) && is_supported(s, plan) &&
           as_plan_check_memory(plan, p->task, &ignored) &&
           as_constraints_check(p->constraints, p->task, plan, &ignored);
}

/* Copies a plan into s->plan if it is valid and the best so far. */
static bool consider(struct plan_search *s, struct as_plan *plan, struct as_error *err)
{
    const struct as_sharding_problem *p = s->problem;
    const double moved = p->replan ? as_plan_moved_bytes(p->replan, p->task, plan) : 0;
    if (!is_valid(s, plan) || moved > p->move_budget)
        return true;
    if (!as_estimate_plan(p->estimator, plan, &s->arena, &s->prediction, err))
        return false;
    const double score = as_add_migration_penalty(&s->space, s->prediction.step_ms, moved);
    if (score >= s->score)
        return true;
    if (plan->nshards > s->plan->nshards &&
        !AS_ARENA_NEW(&s->plan->arena, s->plan->shards, plan->nshards, err))
        return false;
    s->score = score;
    s->step_ms = s->prediction.step_ms;
    s->plan->nshards = plan->nshards;
    memcpy(s->plan->shards, plan->shards, plan->nshards * sizeof *plan->shards);
    memcpy(s->plan->sharding, plan->sharding, p->task->ntables * sizeof *plan->sharding);
    return true;
}

/* Sets each device's offset so that its compute time equals the model's estimate for its load. */
static void correct_offsets(struct plan_search *s)
{
    struct as_critical_path *path = &s->partition.path;
    for (int d = 0; d < path->ndevices; d++)
        path->devices[d].offset_ms +=
            s->prediction.compute_ms[d] - path->stages[AS_COMPUTE_STAGE].loads[d];
    as_partition_recompute(&s->partition);
}

/* Refines and considers the partition, and repeats that after each correction by the cost model. */
static bool refine(struct plan_search *s, struct as_error *err)
{
    const int corrections =
        s->problem->estimator->source == AS_COST_FROM_MODEL ? MODEL_CORRECTIONS : 0;
    const int64_t short_run = AS_MIN(200 * count_blocks(s), budget_fraction(s, 0.01));
    for (int round = 0; as_partition_rating(&s->partition).excess == 0; round++) {
        as_anneal_refine(&s->annealer, short_run * (s->problem->replan ? 4 : 1));
        if (!as_partition_to_plan(&s->partition, &s->scratch, err) ||
            !consider(s, &s->scratch, err))
            return false;
        if (round == corrections || s->annealer.timed_out || !s->prediction.compute_ms)
            break;
        correct_offsets(s);
        as_anneal(&s->annealer, short_run, 0);
    }
    return true;
}

/* Proposes the option closest to each table's previous sharding. A new table gets its simplest. */
static void propose_previous(struct plan_search *s)
{
    for (size_t t = 0; t < s->problem->task->ntables; t++) {
        const struct as_previous_table *previous = &s->problem->replan->tables[t];
        const struct as_option_list *options = &s->space.tables[t];
        const bool is_renamed =
            previous->type == AS_TABLE_WISE &&
            s->space.whole_is_column_wise[s->problem->task->tables[t].collection];
        const enum as_sharding type = is_renamed ? AS_COLUMN_WISE : previous->type;
        double min_gap = INFINITY;
        s->proposer.options[t] = options->items;
        for (size_t i = 0; previous->count > 0 && i < options->count; i++) {
            const struct as_sharding_option *o = &options->items[i];
            const double width = (double)s->problem->task->tables[t].dim / o->blocks;
            const double gap = fabs(width - (double)as_range_size(previous->shards->cols));
            if (o->type == type && gap < min_gap) {
                min_gap = gap;
                s->proposer.options[t] = o;
            }
        }
    }
}

/* A cost_ms covers only a whole table, and without links a replica would seem to be free. */
static bool can_estimate(const struct as_sharding_problem *p, const struct as_plan *plan,
                         enum as_sharding type)
{
    if (p->estimator->source == AS_COST_FROM_TABLES)
        return type == AS_TABLE_WISE;
    return type != AS_DATA_PARALLEL || plan->topology.has_links;
}

static bool consider_previous(struct plan_search *s, struct as_error *err)
{
    const struct as_sharding_problem *p = s->problem;
    struct as_plan plan;
    bool exists = false;
    bool ok = as_replan_baseline(p->replan, p->id_shares, s->plan, &plan, &exists, err);
    exists &=
        plan.ndevices == s->plan->ndevices &&
        as_plan_devices_per_host(&p->replan->previous->plan) == as_plan_devices_per_host(&plan);
    for (size_t t = 0; ok && t < p->task->ntables; t++)
        exists &= can_estimate(p, &plan, plan.sharding[t]);
    memcpy(plan.capacity, s->plan->capacity, sizeof plan.capacity);
    ok = ok && (!exists || consider(s, &plan, err));
    as_plan_free(&plan);
    return ok;
}

static bool consider_greedy(struct plan_search *s, struct as_error *err)
{
    static as_greedy_cost *const costs[] = {as_greedy_cost_lookup, as_greedy_cost_size_lookup,
                                            as_greedy_cost_size, as_greedy_cost_dim};
    const struct as_task *task = s->problem->task;
    bool ok = true;
    for (size_t i = 0; ok && i < AS_COUNT(costs); i++) {
        struct as_plan plan;
        struct as_error ignored;
        ok = as_plan_table_wise_like(&plan, task, s->plan, err) &&
             (!as_place_greedily(&plan, task, costs[i], &ignored) || consider(s, &plan, err));
        as_plan_free(&plan);
    }
    return ok;
}

static bool fail_no_fit(const struct plan_search *s, struct as_error *err)
{
    const struct as_partition *p = &s->partition;
    const struct as_path_device *devices = p->path.devices;
    size_t largest = 0;
    double largest_bytes = 0;
    int fullest = 0;
    if (p->path.now.moved_bytes > s->problem->move_budget)
        return as_fail(err, AS_NO_FIT,
                       "the closest plan found moves %s, but the limit is %s; raise --max-move",
                       as_bytes(p->path.now.moved_bytes).text,
                       as_bytes(s->problem->move_budget).text);
    for (int d = 0; d < p->path.ndevices; d++)
        if (devices[d].host_bytes > devices[d].host_capacity)
            return as_fail(err, AS_NO_FIT,
                           "no plan was found within the memory limits: in the closest, device %d "
                           "needs %s of host memory but has %s; raise --host-memory or --ndevices",
                           d, as_bytes(devices[d].host_bytes).text,
                           as_bytes(devices[d].host_capacity).text);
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
    const bool is_pinned = s->problem->constraints[largest].device >= 0;
    const char *remedy = is_pinned                           ? "or remove a pin"
                         : s->annealer.timed_out             ? "--ndevices or --time-limit"
                         : isfinite(s->problem->move_budget) ? "--ndevices or --max-move"
                                                             : "--ndevices or --steps";
    return as_fail(err, AS_NO_FIT,
                   "no plan was found within the memory limits: in the closest, device %d needs %s "
                   "but its limit is %s, and %s%s takes %s there; raise --max-memory, %s",
                   fullest, as_bytes(devices[fullest].bytes + p->path.now.common_bytes).text,
                   as_memory_limit_phrase(s->plan, fullest).text,
                   as_table_label(s->problem->task, largest).text,
                   is_pinned ? ", which is pinned," : "", as_bytes(largest_bytes).text, remedy);
}

/* The step time if the partition's shards were perfectly balanced. Under a cost model, shards cost
 * more together than alone, so compute is scaled up by the devices' offsets. */
static double ideal_ms(struct plan_search *s)
{
    const struct as_critical_path *path = &s->partition.path;
    double offsets = 0, alone = 1e-300;
    for (size_t t = 0; t < s->problem->task->ntables; t++)
        alone += (s->proposer.options[t] = s->partition.tables[t].option)->total.ms;
    for (int d = 0; s->problem->estimator->source == AS_COST_FROM_MODEL && d < path->ndevices; d++)
        offsets += path->devices[d].offset_ms * path->devices[d].speed;
    return fmin(as_balanced_step_ms(path, s->proposer.options, 1 + offsets / alone), s->step_ms);
}

/* Runs a shorter search that also allows data_parallel, only to report what that would gain. */
static bool try_replicas(struct plan_search *s, double *replicated_ms, struct as_error *err)
{
    const double cutoff_ms = s->step_ms / (1 + AS_MIN_REPORTED_GAIN);
    bool has_any = false;
    for (size_t t = 0; t < s->problem->task->ntables; t++) {
        has_any |= s->space.tables[t].has_trial_replica;
        s->space.tables[t].count += s->space.tables[t].has_trial_replica;
    }
    start_search(s, s->problem->steps / 5);
    if (!has_any || is_past_deadline(s) || !find_partition(s, cutoff_ms))
        return true;
    if (!fits(s) ||
        s->partition.path.stages[as_values_stage(as_exchange_index(0, AS_DATA_PARALLEL))]
                .now.shards == 0)
        return true;
    if (!as_partition_to_plan(&s->partition, &s->scratch, err) ||
        !as_estimate_plan(s->problem->estimator, &s->scratch, &s->arena, &s->prediction, err))
        return false;
    *replicated_ms = s->prediction.step_ms < cutoff_ms ? s->prediction.step_ms : 0;
    return true;
}

static bool create(struct plan_search *s, struct as_error *err)
{
    if (!as_plan_table_wise_like(&s->scratch, s->problem->task, s->plan, err) ||
        !as_search_space_create(&s->space, s->problem, &s->scratch, err) ||
        !as_search_space_enumerate(&s->space, err))
        return false;
    bool ok = as_partition_create(&s->partition, &s->space, &s->arena, err) &&
              as_proposer_create(&s->proposer, &s->partition.path, &s->arena, err) &&
              as_annealer_create(&s->annealer, &s->partition, &s->arena, err);
    for (int i = 0; ok && i < KEPT_STARTS; i++)
        ok = as_partition_snapshot_create(&s->starts[i], &s->space, &s->arena, err);
    return ok;
}

static bool run(struct plan_search *s, struct as_search_stats *stats, struct as_error *err)
{
    start_search(s, s->problem->steps);
    if (s->problem->replan) {
        if (!consider_previous(s, err))
            return false;
        propose_previous(s);
        try_start(s);
    }
    find_partition(s, INFINITY);
    if (!refine(s, err) || !consider_greedy(s, err))
        return false;
    if (isinf(s->score))
        return fail_no_fit(s, err);
    *stats = (struct as_search_stats){
        .steps = s->partition.steps,
        .timed_out = s->annealer.timed_out,
        .ideal_ms = ideal_ms(s),
    };
    return try_replicas(s, &stats->replicated_ms, err);
}

bool as_search(const struct as_sharding_problem *problem, struct as_plan *plan,
               struct as_search_stats *stats, struct as_error *err)
{
    struct plan_search s = {.problem = problem, .plan = plan, .score = INFINITY};
    const bool ok = create(&s, err) && run(&s, stats, err);
    as_search_space_free(&s.space);
    as_plan_free(&s.scratch);
    as_mem_arena_clear(&s.arena);
    return ok;
}
