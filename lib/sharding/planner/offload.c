/* Runs the search under choices of compute kernels, and then grows the caches. */
#include "sharding/planner/offload.h"

#include "core/number.h"
#include "sharding/plan/memory.h"
#include "sharding/planner/kernel_choice.h"

#include <stdlib.h>

/* The shares of device and host memory that successive attempts fill. Shards are large, so the
 * search needs some slack to pack them, and more to balance them. */
static const double attempts[][AS_MEMORY_TIERS] = {{0.95, 0.9},  {0.85, 0.9}, {0.99, 0.99},
                                                   {0.65, 0.99}, {0.95, 0.6}, {0, 0.99}};

struct offload {
    struct as_sharding_problem problem; /* with the configs below */
    struct as_plan *plan;
    struct as_kernel_config *configs;
    struct as_plan scratch;
    struct as_search_space space;
    struct as_kernel_chooser chooser;
};

/* Changes a table's kernel, and keeps `devices` up to date. Its cache lines keep their width. */
static void set_config(struct offload *o, size_t table, struct as_kernel_config config,
                       struct as_memory *devices)
{
    size_t count;
    const size_t first = (size_t)(as_plan_shards_of(o->plan, table, &count) - o->plan->shards);
    for (struct as_shard *s = o->plan->shards + first; s < o->plan->shards + first + count; s++) {
        double *bytes = &devices[s->device].bytes[AS_WEIGHTS];
        *bytes -= as_memory_total(as_shard_memory(o->problem.task, o->plan, s));
        config.line_cols = s->config.line_cols;
        s->config = config;
        *bytes += as_memory_total(as_shard_memory(o->problem.task, o->plan, s));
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
static bool use_spare_memory(struct offload *o, struct as_error *err)
{
    struct as_kernel_chooser *c = &o->chooser;
    struct as_memory *devices = as_plan_memory(o->plan, o->problem.task, err);
    for (size_t i = 0, count; devices && i < c->nupgrades; i++) {
        const struct as_kernel_candidate *k = c->upgrades[i].candidate;
        const struct as_kernel_config now = as_plan_shards_of(o->plan, k->table, &count)->config;
        const bool is_larger_cache =
            k->config.kernel == now.kernel && k->config.miss_rate < now.miss_rate;
        if (!is_larger_cache && k->config.kernel != AS_KERNEL_FUSED)
            continue;
        set_config(o, k->table, k->config, devices);
        if (!table_fits(o->plan, k->table, devices))
            set_config(o, k->table, now, devices);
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
                   config->cache_load_factor != o->configs[t].cache_load_factor;
        o->configs[t] = *config;
    }
    return differs;
}

static bool fail_too_large(const struct offload *o, struct as_error *err)
{
    const struct as_kernel_chooser *c = &o->chooser;
    double need[AS_MEMORY_TIERS] = {0};
    for (size_t t = 0; t < c->ntables; t++) {
        need[AS_HBM] += c->chosen[t]->bytes[AS_HBM];
        need[AS_DDR] += c->chosen[t]->bytes[AS_DDR];
    }
    return as_fail(err, AS_NO_FIT,
                   "the tables need %s on the devices, which have %s for them, and %s in host "
                   "memory, which has %s; raise --ndevices, --max-memory or --host-memory",
                   as_bytes(need[AS_HBM]).text, as_bytes(c->capacity[AS_HBM]).text,
                   as_bytes(need[AS_DDR]).text, as_bytes(c->capacity[AS_DDR]).text);
}

static bool search(struct offload *o, struct as_search_stats *stats, struct as_error *err)
{
    bool has_searched = false;
    for (size_t i = 0; i < AS_COUNT(attempts); i++) {
        if (as_choose_kernels(&o->chooser, attempts[i]) > 0 || (!take_choice(o) && has_searched))
            continue;
        has_searched = true;
        if (as_search(&o->problem, o->plan, stats, err))
            return use_spare_memory(o, err) && as_plan_validate(o->plan, o->problem.task, err);
        if (err->code != AS_NO_FIT)
            return false;
    }
    if (has_searched)
        return false;
    as_choose_kernels(&o->chooser, (double[]){1, 1});
    return fail_too_large(o, err);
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

    struct offload o = {.problem = *problem, .plan = plan};
    bool ok = as_plan_table_wise_like(&o.scratch, task, plan, err) &&
              as_search_space_create(&o.space, problem, &o.scratch, err) &&
              AS_ARENA_NEW(&o.space.arena, o.configs, task->ntables, err);
    o.problem.configs = o.configs;
    ok = ok && as_kernel_chooser_create(&o.chooser, &o.space, err) && search(&o, stats, err);
    as_search_space_free(&o.space);
    as_plan_free(&o.scratch);
    return ok;
}
