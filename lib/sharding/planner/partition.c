#include "sharding/planner/partition.h"

#include <math.h>

/* What a cut must gain: a share of one device's time, or of one table's if that is less. */
#define CUT_PRICE_OF_DEVICE 0.002
#define CUT_PRICE_OF_TABLE 0.01
#define LEAST_MOVE_PRICE 0.003 /* that any replanning must gain, as a share of the step */
#define FULL_MOVE_PRICE 0.05   /* and that moving every byte must gain as well */

static size_t most_blocks(const struct as_search_space *space)
{
    size_t blocks = 0;
    for (size_t t = 0; t < space->problem->task->ntables; t++)
        blocks += (size_t)space->tables[t].most_blocks;
    return blocks;
}

static struct as_table_placement *create_assignments(const struct as_search_space *space,
                                                struct as_pool *pool, struct as_error *err)
{
    struct as_table_placement *tables;
    int *devices;
    if (!AS_POOL_NEW(pool, tables, space->problem->task->ntables, err) ||
        !AS_POOL_NEW(pool, devices, most_blocks(space), err))
        return NULL;
    for (size_t t = 0; t < space->problem->task->ntables; t++) {
        tables[t].devices = devices;
        devices += space->tables[t].most_blocks;
    }
    return tables;
}

bool as_partition_create(struct as_partition *p, const struct as_search_space *space,
                         struct as_pool *pool, struct as_error *err)
{
    *p = (struct as_partition){
        .space = space,
        .problem = space->problem,
        .cut_price = fmin(CUT_PRICE_OF_DEVICE / space->plan->ndevices,
                          CUT_PRICE_OF_TABLE / (double)space->problem->task->ntables)};
    return (p->tables = create_assignments(space, pool, err)) &&
           AS_POOL_NEW(pool, p->blocks, most_blocks(space), err) &&
           as_critical_path_create(&p->path, space, pool, err);
}

bool as_partition_snapshot_create(struct as_partition_snapshot *snapshot, const struct as_search_space *space,
                        struct as_pool *pool, struct as_error *err)
{
    snapshot->outcome = (struct as_plan_rating){INFINITY, INFINITY};
    return (snapshot->tables = create_assignments(space, pool, err)) != NULL;
}

static void copy_assignments(struct as_table_placement *to, const struct as_table_placement *from,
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
    copy_assignments(snapshot->tables, p->tables, p->problem->task->ntables);
    snapshot->outcome = as_partition_rating(p);
}

void as_partition_restore(struct as_partition *p, const struct as_partition_snapshot *snapshot)
{
    copy_assignments(p->tables, snapshot->tables, p->problem->task->ntables);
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

double as_add_migration_penalty(const struct as_search_space *space, double step_ms, double moved_bytes)
{
    if (moved_bytes <= 0)
        return step_ms;
    return step_ms *
           (1 + LEAST_MOVE_PRICE + FULL_MOVE_PRICE * moved_bytes / AS_MAX(space->least_bytes, 1));
}

struct as_plan_rating as_partition_rating(const struct as_partition *p)
{
    const struct as_path_totals *now = &p->path.now;
    return (struct as_plan_rating){
        .excess = now->excess_bytes + AS_MAX(now->moved_bytes - p->problem->move_budget, 0),
        .score = as_add_migration_penalty(p->space, now->step_ms, now->moved_bytes) *
                 (1 + p->cut_price * (double)now->cuts),
    };
}

double as_block_moved_bytes(const struct as_partition *p, size_t table, int block, int first)
{
    const struct as_sharding_problem *problem = p->problem;
    const struct as_sharding_option *option = p->tables[table].option;
    double bytes = 0;
    for (int i = 0; problem->origin && i < option->span; i++) {
        const struct as_shard shard =
            as_option_shard(problem->task, table, option, block, first, i);
        bytes += as_shard_moved_bytes(problem->origin, problem->task, &shard);
    }
    return bytes;
}

void as_partition_add(struct as_partition *p, size_t table, int block, int sign)
{
    const struct as_sharding_option *option = p->tables[table].option;
    const int first = p->tables[table].devices[block];
    for (int i = 0; i < option->span; i++)
        as_critical_path_add(&p->path, option->type, first + i, as_option_cost(option, i), sign);
    if (block == 0)
        p->path.now.common_bytes += sign * option->common_bytes;
    if (block > 0 || option->span > 1)
        p->path.now.cuts += sign;
    p->path.now.moved_bytes += sign * as_block_moved_bytes(p, table, block, first);
}

/* A grid has a host for each block, and table_column_wise has one host for all. */
bool as_can_place(const struct as_partition *p, size_t table, int block, int first)
{
    const struct as_table_placement *a = &p->tables[table];
    const int pin = p->problem->rules[table].device;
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
    if (!p->problem->origin)
        return AS_UNPLACED;
    const struct as_previous_table *past = &p->problem->origin->tables[table];
    const int span = p->tables[table].option->span;
    double least = as_block_moved_bytes(p, table, block, AS_MAX_DEVICES); /* all of it */
    int place = AS_UNPLACED, tried = AS_UNPLACED;
    for (size_t i = 0; past->type != AS_DATA_PARALLEL && i < past->count; i++) {
        const int first = past->shards[i].device / span * span;
        if (first == tried || first >= p->path.ndevices || !as_can_place(p, table, block, first))
            continue;
        const double moved = as_block_moved_bytes(p, table, block, tried = first);
        place = moved < least ? first : place;
        least = AS_MIN(moved, least);
    }
    return place;
}

bool as_partition_to_plan(const struct as_partition *p, struct as_plan *plan, struct as_error *err)
{
    const struct as_task *task = p->problem->task;
    bool cuts_columns = false;
    if ((size_t)p->path.now.shards > plan->nshards &&
        !AS_POOL_NEW(&plan->pool, plan->shards, p->path.now.shards, err))
        return false;
    plan->nshards = 0;
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_table_placement *a = &p->tables[t];
        const bool may_be_table_wise = p->problem->rules[t].types & AS_TYPE(AS_TABLE_WISE);
        plan->sharding[t] = a->option->type;
        cuts_columns |=
            a->option->type == AS_COLUMN_WISE && (a->option->blocks > 1 || !may_be_table_wise);
        for (int b = 0; b < a->option->blocks; b++)
            for (int i = 0; i < a->option->span; i++)
                plan->shards[plan->nshards++] =
                    as_option_shard(task, t, a->option, b, a->devices[b], i);
    }

    /* With no cut table to share an all-to-all with, whole tables go by their usual name. */
    for (size_t t = 0; !cuts_columns && t < task->ntables; t++)
        if (plan->sharding[t] == AS_COLUMN_WISE)
            plan->sharding[t] = AS_TABLE_WISE;
    return true;
}
