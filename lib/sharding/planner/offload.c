/* Runs the search under choices of compute kernels, and then grows the caches. */
#include "sharding/planner/offload.h"

#include "core/number.h"
#include "sharding/plan/memory.h"
#include "sharding/planner/kernel_choice.h"

#include <stdlib.h>
#include <string.h>

/* The shares of device and host memory that successive attempts fill. Shards are large, so the
 * search needs some slack to pack them, and more to balance them. */
static const double attempts[][AS_MEMORY_TIERS] = {{0.95, 0.9},  {0.85, 0.9}, {0.99, 0.99},
                                                   {0.65, 0.99}, {0.95, 0.6}, {0, 0.99}};

/* With few tables, the sum of their times says little about how well they can be balanced. So the
 * search then also runs, with a part of its steps, on other choices. */
enum { FEW_TABLES = 256, ALTERNATIVE_WIDTHS = 3, ALTERNATIVE_STEPS_DIVISOR = 4 };
enum { RETRY_STEPS_DIVISOR = 5 }; /* a search in which nothing fits takes 5 times its steps */

#define HOPELESS 1.25 /* a need, over both memories together, at which no other choice will fit */

struct offload {
    struct as_sharding_problem problem; /* with the configs below */
    struct as_kernel_config *configs;
    int64_t *row_line_cols;
    struct as_plan scratch;
    struct as_search_space space;
    struct as_kernel_chooser chooser;
};

/* Changes a table's kernel, and keeps `devices` up to date. Its cache lines keep their width. */
static void set_config(const struct as_task *task, struct as_plan *plan, size_t table,
                       struct as_kernel_config config, struct as_memory *devices)
{
    size_t count;
    const size_t first = (size_t)(as_plan_shards_of(plan, table, &count) - plan->shards);
    for (struct as_shard *s = plan->shards + first; s < plan->shards + first + count; s++) {
        double *bytes = &devices[s->device].bytes[AS_WEIGHTS];
        *bytes -= as_memory_total(as_shard_memory(task, plan, s));
        config.line_cols = s->config.line_cols;
        s->config = config;
        *bytes += as_memory_total(as_shard_memory(task, plan, s));
    }
}

static bool table_fits(const struct as_plan *plan, size_t table, const struct as_memory *devices)
{
    size_t count;
    const struct as_shard *shards = as_plan_shards_of(plan, table, &count);
    for (const struct as_shard *s = shards; s < shards + count; s++)
        if (as_memory_total(devices[s->device]) > (double)plan->capacity[AS_HBM][s->device])
            return false;
    return true;
}

/* Enlarges caches, or moves tables back to their devices, wherever there is room. No table gains a
 * cache, since that could widen the lines of the others. */
static bool use_spare_memory(struct offload *o, struct as_plan *plan, struct as_error *err)
{
    struct as_kernel_chooser *c = &o->chooser;
    struct as_memory *devices = as_plan_memory(plan, o->problem.task, err);
    for (size_t i = 0, count; devices && i < c->nupgrades; i++) {
        const struct as_kernel_candidate *k = c->upgrades[i].candidate;
        const struct as_kernel_config now = as_plan_shards_of(plan, k->table, &count)->config;
        const bool is_larger_cache =
            k->config.kernel == now.kernel && k->config.cache_load_factor > now.cache_load_factor;
        if (!is_larger_cache && k->config.kernel != AS_KERNEL_FUSED)
            continue;
        set_config(o->problem.task, plan, k->table, k->config, devices);
        if (!table_fits(plan, k->table, devices))
            set_config(o->problem.task, plan, k->table, now, devices);
    }
    const bool ok = devices != NULL;
    free(devices);
    return ok;
}

/* Returns whether the choice differs from the previous one. */
static bool take_choice(struct offload *o)
{
    bool differs = false;
    for (size_t t = 0; t < o->problem.task->ntables; t++) {
        const struct as_kernel_config *config = &o->chooser.chosen[t]->config;
        differs |= config->kernel != o->configs[t].kernel ||
                   config->cache_load_factor != o->configs[t].cache_load_factor ||
                   config->line_cols != o->configs[t].line_cols;
        o->configs[t] = *config;
    }
    return differs;
}

static bool shares_cache(const struct offload *o, size_t a, size_t b)
{
    const struct as_table *tables = o->problem.task->tables;
    return o->configs[b].line_cols > 0 && as_cache_group(&tables[a]) == as_cache_group(&tables[b]);
}

/* Row-wise shards run in another call than column-wise ones, and so may have wider lines. This
 * gives them the dim that takes the most time, among those that are too wide for the chosen lines.
 * Returns false if there is none. */
static bool widen_row_lines(struct offload *o)
{
    const struct as_task *task = o->problem.task;
    double ms[FEW_TABLES] = {0}; /* of the tables that have this one's dim and cache */
    bool has_any = false;
    for (size_t t = 0; t < task->ntables; t++)
        for (size_t u = 0; u < task->ntables; u++)
            if (shares_cache(o, t, u) && task->tables[u].dim == task->tables[t].dim &&
                task->tables[u].dim > o->configs[u].line_cols)
                ms[t] += o->chooser.chosen[u]->ms;
    for (size_t t = 0; t < task->ntables; t++) {
        double most = 0;
        for (size_t u = 0; o->configs[t].line_cols > 0 && u < task->ntables; u++)
            if (ms[u] > most && shares_cache(o, t, u)) {
                most = ms[u];
                o->row_line_cols[t] = task->tables[u].dim;
            }
        has_any |= most > 0;
    }
    return has_any;
}

static bool search_choice(struct offload *o, struct as_plan *plan, struct as_search_stats *stats,
                          struct as_error *err)
{
    return as_search(&o->problem, plan, stats, err) && use_spare_memory(o, plan, err) &&
           as_plan_validate(plan, o->problem.task, err);
}

static bool estimate(struct offload *o, const struct as_plan *plan, double *step_ms,
                     struct as_error *err)
{
    struct as_prediction prediction = {0};
    const bool ok = as_estimate_plan(o->problem.estimator, plan, &o->space.arena, &prediction, err);
    *step_ms = prediction.step_ms;
    return ok;
}

/* Searches under the current choice, and replaces the plan if that gives a faster one. */
static bool try_alternative(struct offload *o, struct as_plan *plan, struct as_search_stats *stats,
                            struct as_error *err)
{
    const struct as_task *task = o->problem.task;
    struct as_search_stats own = {0};
    struct as_plan other;
    double ms = 0, other_ms = 0;
    bool ok = as_plan_table_wise_like(&other, task, plan, err);
    if (ok && search_choice(o, &other, &own, err))
        ok = estimate(o, plan, &ms, err) && estimate(o, &other, &other_ms, err);
    else
        ok = ok && err->code == AS_NO_FIT;
    stats->steps += own.steps;
    stats->timed_out |= own.timed_out;
    if (ok && other_ms < ms &&
        (ok = AS_ARENA_NEW(&plan->arena, plan->shards, other.nshards, err))) {
        plan->nshards = other.nshards;
        memcpy(plan->shards, other.shards, other.nshards * sizeof *other.shards);
        memcpy(plan->sharding, other.sharding, task->ntables * sizeof *other.sharding);
        stats->ideal_ms = own.ideal_ms;
    }
    as_plan_free(&other);
    return ok;
}

/* Tries other widths of the cache lines. Replanning does not, since it also weighs the moves. */
static bool try_alternatives(struct offload *o, const double shares[AS_MEMORY_TIERS],
                             struct as_plan *plan, struct as_search_stats *stats,
                             struct as_error *err)
{
    const size_t ntables = o->problem.task->ntables;
    const bool is_worthwhile = ntables <= FEW_TABLES && !o->problem.replan;
    const size_t widths = is_worthwhile * AS_MIN(o->chooser.nmenus, ALTERNATIVE_WIDTHS);
    bool ok = true;
    o->problem.steps = AS_CEIL_DIV(o->problem.steps, ALTERNATIVE_STEPS_DIVISOR);
    for (size_t rank = 0; ok && rank < widths && !stats->timed_out; rank++) {
        if (as_choose_kernels(&o->chooser, shares, rank) > 0)
            break;
        memset(o->row_line_cols, 0, ntables * sizeof *o->row_line_cols);
        ok = (!take_choice(o) || try_alternative(o, plan, stats, err)) &&
             (!widen_row_lines(o) || try_alternative(o, plan, stats, err));
    }
    return ok;
}

static double chosen_bytes(const struct as_kernel_chooser *c, enum as_memory_tier tier)
{
    double bytes = 0;
    for (size_t t = 0; t < c->ntables; t++)
        bytes += c->chosen[t]->bytes[tier];
    return bytes;
}

static bool fail_too_large(const struct offload *o, struct as_error *err)
{
    const struct as_kernel_chooser *c = &o->chooser;
    return as_fail(err, AS_NO_FIT,
                   "the tables need %s on the devices, which have %s for them, and %s in host "
                   "memory, which has %s; raise --ndevices, --max-memory or --host-memory",
                   as_bytes(chosen_bytes(c, AS_HBM)).text, as_bytes(c->capacity[AS_HBM]).text,
                   as_bytes(chosen_bytes(c, AS_DDR)).text, as_bytes(c->capacity[AS_DDR]).text);
}

/* The kernels are chosen for the sum of the memories, which large tables may be unable to fill. So
 * the last resort is a search that also moves tables between the device and the host. If it finds
 * nothing either, the earlier error stays. */
static bool try_mixed_kernels(struct offload *o, struct as_plan *plan,
                              struct as_search_stats *stats, struct as_error *err)
{
    struct as_error own;
    const struct as_kernel_chooser *c = &o->chooser;
    const double need = chosen_bytes(c, AS_HBM) + chosen_bytes(c, AS_DDR);
    if (need > HOPELESS * (c->capacity[AS_HBM] + c->capacity[AS_DDR]))
        return false;
    as_choose_kernels(&o->chooser, (double[]){[AS_HBM] = 0, [AS_DDR] = 1e9}, 0);
    take_choice(o);
    o->problem.mixes_kernels = true;
    const bool ok = search_choice(o, plan, stats, &own);
    if (!ok && own.code != AS_NO_FIT)
        *err = own;
    return ok;
}

static bool search(struct offload *o, struct as_plan *plan, struct as_search_stats *stats,
                   struct as_error *err)
{
    const int64_t steps = o->problem.steps;
    bool has_searched = false;
    for (size_t i = 0; i < AS_COUNT(attempts); i++) {
        if (as_choose_kernels(&o->chooser, attempts[i], 0) > 0 || (!take_choice(o) && has_searched))
            continue;
        has_searched = true;
        if (search_choice(o, plan, stats, err))
            return try_alternatives(o, attempts[i], plan, stats, err);
        if (err->code != AS_NO_FIT)
            return false;
        o->problem.steps = AS_CEIL_DIV(steps, RETRY_STEPS_DIVISOR);
    }
    as_choose_kernels(&o->chooser, (double[]){1, 1}, 0);
    if (!has_searched)
        fail_too_large(o, err);
    return try_mixed_kernels(o, plan, stats, err);
}

bool as_search_with_offload(const struct as_sharding_problem *problem, struct as_plan *plan,
                            struct as_search_stats *stats, struct as_error *err)
{
    const struct as_task *task = problem->task;
    size_t on_host = task->ntables; /* the first table that must be there */
    bool may_offload = false;
    for (size_t t = task->ntables; t-- > 0;) {
        may_offload |= problem->constraints[t].kernels & AS_UVM_KERNELS;
        on_host = problem->constraints[t].kernels & ~AS_UVM_KERNELS ? on_host : t;
    }
    if (on_host == task->ntables) {
        const bool fits = as_search(problem, plan, stats, err);
        if (fits || err->code != AS_NO_FIT || !may_offload || !plan->capacity[AS_DDR])
            return fits;
    } else if (!plan->capacity[AS_DDR]) {
        return as_fail(err, AS_NO_FIT,
                       "%s must be in host memory, but there is none; give --host-memory",
                       as_table_label(task, on_host).text);
    }

    struct offload o = {.problem = *problem};
    bool ok = as_plan_table_wise_like(&o.scratch, task, plan, err) &&
              as_search_space_create(&o.space, problem, &o.scratch, err) &&
              AS_ARENA_NEW(&o.space.arena, o.configs, task->ntables, err) &&
              AS_ARENA_NEW(&o.space.arena, o.row_line_cols, task->ntables, err);
    o.problem.row_line_cols = o.row_line_cols;
    o.problem.configs = o.configs;
    ok = ok && as_kernel_chooser_create(&o.chooser, &o.space, err) && search(&o, plan, stats, err);
    as_search_space_free(&o.space);
    as_plan_free(&o.scratch);
    return ok;
}
