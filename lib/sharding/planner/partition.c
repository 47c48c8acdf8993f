/* Saves, restores and rates partitions, and converts them to plans. */
#include "sharding/planner/partition.h"

#include <math.h>

/* A split must gain this fraction of one device's time, or of one table's if that is less. */
#define SPLIT_PENALTY_PER_DEVICE 0.002
#define SPLIT_PENALTY_PER_TABLE 0.01
#define MIN_MIGRATION_PENALTY 0.003 /* the fraction of the step that any move must gain */
#define FULL_MIGRATION_PENALTY 0.05 /* and the extra gain for moving every byte */

static size_t max_total_blocks(const struct as_search_space *space)
{
    size_t blocks = 0;
    for (size_t t = 0; t < space->problem->task->ntables; t++)
        blocks += (size_t)space->tables[t].max_blocks;
    return blocks;
}

static struct as_table_placement *create_placements(const struct as_search_space *space,
                                                    struct as_mem_arena *arena,
                                                    struct as_error *err)
{
    struct as_table_placement *tables;
    int *devices;
    if (!AS_ARENA_NEW(arena, tables, space->problem->task->ntables, err) ||
        !AS_ARENA_NEW(arena, devices, max_total_blocks(space), err))
        return NULL;
    for (size_t t = 0; t < space->problem->task->ntables; t++) {
        tables[t].devices = devices;
        devices += space->tables[t].max_blocks;
    }
    return tables;
}

bool as_partition_create(struct as_partition *p, const struct as_search_space *space,
                         struct as_mem_arena *arena, struct as_error *err)
{
    *p = (struct as_partition){
        .space = space,
        .problem = space->problem,
        .split_penalty = fmin(SPLIT_PENALTY_PER_DEVICE / space->plan->ndevices,
                              SPLIT_PENALTY_PER_TABLE / (double)space->problem->task->ntables)};
    return (p->tables = create_placements(space, arena, err)) &&
           AS_ARENA_NEW(arena, p->blocks, max_total_blocks(space), err) &&
           as_critical_path_create(&p->path, space, arena, err);
}

bool as_partition_snapshot_create(struct as_partition_snapshot *snapshot,
                                  const struct as_search_space *space, struct as_mem_arena *arena,
                                  struct as_error *err)
{
    snapshot->rating = AS_WORST_RATING;
    return (snapshot->tables = create_placements(space, arena, err)) != NULL;
}

static void copy_placements(struct as_table_placement *to, const struct as_table_placement *from,
                            size_t ntables)
{
    for (size_t t = 0; t < ntables; t++) {
        to[t].option = from[t].option;
        for (int b = 0; b < from[t].option->blocks; b++)
            to[t].devices[b] = from[t].devices[b];
    }
}

void as_partition_save(const struct as_partition *p, struct as_partition_snapshot *snapshot)
{
    copy_placements(snapshot->tables, p->tables, p->problem->task->ntables);
    snapshot->rating = as_partition_rating(p);
}

void as_partition_restore(struct as_partition *p, const struct as_partition_snapshot *snapshot)
{
    copy_placements(p->tables, snapshot->tables, p->problem->task->ntables);
    as_partition_recompute(p);
}

void as_partition_recompute(struct as_partition *p)
{
    as_critical_path_clear(&p->path);
    for (size_t t = 0; t < p->problem->task->ntables; t++) {
        for (int b = 0; b < p->tables[t].option->blocks; b++)
            as_partition_add(p, t, b, 1);
        as_critical_path_update(&p->path);
        as_critical_path_commit(&p->path);
    }
    p->steps += p->path.now.shards;
}

double as_add_migration_penalty(const struct as_search_space *space, double step_ms,
                                double moved_bytes)
{
    if (moved_bytes <= 0)
        return step_ms;
    return step_ms * (1 + MIN_MIGRATION_PENALTY +
                      FULL_MIGRATION_PENALTY * moved_bytes / AS_MAX(space->min_bytes, 1));
}

struct as_plan_rating as_partition_rating(const struct as_partition *p)
{
    const struct as_path_totals *now = &p->path.now;
    return (struct as_plan_rating){
        .excess = now->excess_bytes + AS_MAX(now->moved_bytes - p->problem->move_budget, 0),
        .score = as_add_migration_penalty(p->space, now->step_ms, now->moved_bytes) *
                 (1 + p->split_penalty * (double)now->splits),
    };
}

double as_block_moved_bytes(const struct as_partition *p, size_t table, int block, int first)
{
    const struct as_sharding_problem *problem = p->problem;
    const struct as_sharding_option *option = p->tables[table].option;
    double bytes = 0;
    for (int i = 0; problem->replan && i < option->span; i++) {
        const struct as_shard shard =
            as_option_shard(problem->task, table, option, block, first, i);
        bytes += as_shard_moved_bytes(problem->replan, problem->task, &shard);
    }
    return bytes;
}

void as_partition_add(struct as_partition *p, size_t table, int block, int sign)
{
    const struct as_sharding_option *option = p->tables[table].option;
    const int first = p->tables[table].devices[block];
    for (int i = 0; i < option->span; i++)
        as_critical_path_add(&p->path, option->exchange, first + i, as_option_cost(option, i),
                             sign);
    if (block == 0)
        p->path.now.common_bytes += sign * option->common_bytes;
    if (block > 0 || option->span > 1)
        p->path.now.splits += sign;
    p->path.now.moved_bytes += sign * as_block_moved_bytes(p, table, block, first);
}

/* grid_shard puts each block on a different host, and table_column_wise puts all on the same. */
bool as_can_place(const struct as_partition *p, size_t table, int block, int first)
{
    const struct as_table_placement *a = &p->tables[table];
    const int pin = p->problem->constraints[table].device;
    const bool is_grid = a->option->type == AS_GRID_SHARD;
    if (pin >= 0)
        return first == pin;
    if (!is_grid && a->option->type != AS_TABLE_COLUMN_WISE)
        return true;
    const int local = as_plan_devices_per_host(p->space->plan);
    for (int b = 0; b < a->option->blocks; b++)
        if (b != block && a->devices[b] != AS_UNPLACED &&
            (a->devices[b] / local == first / local) == is_grid)
            return false;
    return true;
}

int as_previous_device(const struct as_partition *p, size_t table, int block)
{
    if (!p->problem->replan)
        return AS_UNPLACED;
    const struct as_previous_table *previous = &p->problem->replan->tables[table];
    const int span = p->tables[table].option->span;
    double min_moved = as_block_moved_bytes(p, table, block, AS_MAX_DEVICES); /* the whole block */
    int best = AS_UNPLACED, tried = AS_UNPLACED;
    for (size_t i = 0; previous->type != AS_DATA_PARALLEL && i < previous->count; i++) {
        const int first = previous->shards[i].device / span * span;
        if (first == tried || first >= p->path.ndevices || !as_can_place(p, table, block, first))
            continue;
        const double moved = as_block_moved_bytes(p, table, block, tried = first);
        best = moved < min_moved ? first : best;
        min_moved = AS_MIN(moved, min_moved);
    }
    return best;
}

bool as_partition_to_plan(const struct as_partition *p, struct as_plan *plan, struct as_error *err)
{
    const struct as_task *task = p->problem->task;
    bool *splits_columns; /* for each collection */
    if (!AS_ARENA_NEW(&plan->arena, splits_columns, task->ncollections + 1, err))
        return false;
    if ((size_t)p->path.now.shards > plan->nshards &&
        !AS_ARENA_NEW(&plan->arena, plan->shards, p->path.now.shards, err))
        return false;
    plan->nshards = 0;
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_table_placement *a = &p->tables[t];
        const bool may_be_table_wise = p->problem->constraints[t].types & AS_TYPE(AS_TABLE_WISE);
        plan->sharding[t] = a->option->type;
        splits_columns[task->tables[t].collection] |=
            a->option->type == AS_COLUMN_WISE && (a->option->blocks > 1 || !may_be_table_wise);
        for (int b = 0; b < a->option->blocks; b++)
            for (int i = 0; i < a->option->span; i++)
                plan->shards[plan->nshards++] =
                    as_option_shard(task, t, a->option, b, a->devices[b], i);
    }

    /* If no table of a collection is split by columns, there is no all-to-all to share, so whole
     * tables are table_wise again. */
    for (size_t t = 0; t < task->ntables; t++)
        if (plan->sharding[t] == AS_COLUMN_WISE && !splits_columns[task->tables[t].collection])
            plan->sharding[t] = AS_TABLE_WISE;
    return true;
}
