#include "sharding/planner/anneal.h"

#include "core/machine.h"
#include "sharding/planner/repartition.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LAST_HEAT 2e-3
#define LEAST_GAIN 1e-4 /* that makes a state the best */

enum {
    MOST_PLACES_TRIED = 32, /* for each block of a table that is cut anew */
    MOST_GROWTH = 4,        /* of a table's blocks, in one step */
    SWEEPS_BETWEEN_SORTS = 16,
    REGROUPS_PER_SWEEP = 4,
};

static int by_weight(const void *left, const void *right, void *partition)
{
    const struct as_partition *p = partition;
    const uint32_t i = *(const uint32_t *)left, j = *(const uint32_t *)right;
    const double a = as_balanced_ms(&p->path, p->space->tables[i].items);
    const double b = as_balanced_ms(&p->path, p->space->tables[j].items);
    return a != b ? AS_ORDER(b, a) : AS_ORDER(i, j);
}

bool as_annealer_create(struct as_annealer *a, struct as_partition *p, struct as_pool *pool,
                        struct as_error *err)
{
    const size_t ntables = p->problem->task->ntables;
    *a = (struct as_annealer){.partition = p,
                              .random = as_random_stream(p->problem->seed, "search")};
    if (!as_partition_snapshot_create(&a->best, p->space, pool, err) ||
        !AS_POOL_NEW(pool, a->by_time, ntables, err) ||
        !AS_POOL_NEW(pool, a->by_size, ntables, err) ||
        !AS_POOL_NEW(pool, a->by_weight, ntables, err) ||
        !AS_POOL_NEW(pool, a->saved_devices, p->space->most_shards, err))
        return false;
    for (uint32_t t = 0; t < ntables; t++)
        a->by_time[t] = a->by_size[t] = a->by_weight[t] = t;
    qsort_r(a->by_weight, ntables, sizeof *a->by_weight, by_weight, p);
    return true;
}

static int by_time(const void *left, const void *right, void *partition)
{
    const struct as_partition *p = partition;
    const uint32_t i = *(const uint32_t *)left, j = *(const uint32_t *)right;
    const struct as_sharding_option *a = p->tables[i].option, *b = p->tables[j].option;
    return a->span != b->span               ? AS_ORDER(a->span, b->span)
           : a->largest.ms != b->largest.ms ? AS_ORDER(a->largest.ms, b->largest.ms)
                                            : AS_ORDER(i, j);
}

static int by_size(const void *left, const void *right, void *partition)
{
    const struct as_partition *p = partition;
    const struct as_sharding_option *a = p->tables[*(const uint32_t *)left].option;
    const struct as_sharding_option *b = p->tables[*(const uint32_t *)right].option;
    return a->span == b->span && a->largest.bytes != b->largest.bytes
               ? AS_ORDER(a->largest.bytes, b->largest.bytes)
               : by_time(left, right, partition);
}

static void sort_tables(struct as_annealer *a)
{
    const size_t ntables = a->partition->problem->task->ntables;
    qsort_r(a->by_time, ntables, sizeof *a->by_time, by_time, a->partition);
    qsort_r(a->by_size, ntables, sizeof *a->by_size, by_size, a->partition);
    a->is_sorted = true;
}

static double energy_of(const struct as_annealer *a, struct as_plan_rating outcome)
{
    return outcome.score - a->smoothing * a->partition->path.now.imbalance_ms +
           a->penalty * outcome.excess;
}

/* Commits the change that the critical path holds, or undoes it. */
static bool decide(struct as_annealer *a)
{
    struct as_critical_path *path = &a->partition->path;
    as_partition_update(a->partition);
    const double energy = energy_of(a, as_partition_rating(a->partition));
    const double rise = energy - a->energy;
    const bool is_accepted =
        path->now.step_ms <= a->ceiling &&
        (rise < 0 ||
         (rise < 12 * a->temperature && as_random_real(&a->random) < exp(-rise / a->temperature)));
    if (is_accepted) {
        as_critical_path_commit(path);
        a->energy = energy;
    } else {
        as_critical_path_undo(path);
    }
    return is_accepted;
}

static void keep_if_best(struct as_annealer *a)
{
    const struct as_plan_rating outcome = as_partition_rating(a->partition);
    if (outcome.excess == 0 && as_rating_beats(outcome, a->best.outcome, LEAST_GAIN))
        as_partition_save(a->partition, &a->best);
}

static int random_below(struct as_annealer *a, int bound)
{
    return bound > 1 ? (int)as_random_below(&a->random, (uint64_t)bound) : 0;
}

static void count_move(struct as_partition *p, size_t table, int block, int from, int to)
{
    if (p->problem->origin)
        p->path.now.moved_bytes +=
            as_block_moved_bytes(p, table, block, to) - as_block_moved_bytes(p, table, block, from);
}

static void try_move(struct as_annealer *a, size_t table, bool goes_back)
{
    struct as_partition *p = a->partition;
    const struct as_sharding_option *o = p->tables[table].option;
    const int block = random_below(a, o->blocks), from = p->tables[table].devices[block];
    int to = goes_back ? as_previous_device(p, table, block) : AS_UNPLACED;
    if (to == AS_UNPLACED || to == from)
        to = o->span * random_below(a, p->path.ndevices / o->span);
    if (to == from || !as_can_place(p, table, block, to))
        return;
    for (int i = 0; i < o->span; i++)
        as_critical_path_transfer(&p->path, o->type, from + i, to + i, as_option_cost(o, i));
    count_move(p, table, block, from, to);
    p->steps += o->span - 1;
    if (decide(a)) {
        p->tables[table].devices[block] = to;
        keep_if_best(a);
    }
}

static void try_swap(struct as_annealer *a, size_t one, size_t other)
{
    struct as_partition *p = a->partition;
    const struct as_sharding_option *x = p->tables[one].option, *y = p->tables[other].option;
    const int x_block = random_below(a, x->blocks), y_block = random_below(a, y->blocks);
    const int from = p->tables[one].devices[x_block], to = p->tables[other].devices[y_block];
    if (x->span != y->span || from == to || !as_can_place(p, one, x_block, to) ||
        !as_can_place(p, other, y_block, from))
        return;
    for (int i = 0; i < x->span; i++) {
        struct as_shard_cost there = as_option_cost(x, i), back = as_option_cost(y, i);
        if (x->type == y->type)
            there = (struct as_shard_cost){there.ms - back.ms, there.bytes - back.bytes,
                                           there.ids - back.ids, there.values - back.values};
        else
            as_critical_path_transfer(&p->path, y->type, to + i, from + i, back);
        as_critical_path_transfer(&p->path, x->type, from + i, to + i, there);
    }
    count_move(p, one, x_block, from, to);
    count_move(p, other, y_block, to, from);
    p->steps += x->span - 1;
    if (decide(a)) {
        p->tables[one].devices[x_block] = to;
        p->tables[other].devices[y_block] = from;
        keep_if_best(a);
    }
}

static void try_regroup(struct as_annealer *a)
{
    struct as_partition *p = a->partition;
    struct as_column_block blocks[AS_MAX_CHANGED_BLOCKS];
    const int one = random_below(a, p->path.ndevices), other = random_below(a, p->path.ndevices);
    const int count = one == other ? 0 : as_repartition_pair(p, one, other, a->penalty, blocks);
    for (const struct as_column_block *b = blocks; b < blocks + count; b++) {
        const struct as_sharding_option *o = p->tables[b->table].option;
        const int from = p->tables[b->table].devices[b->block], to = one + other - from;
        as_critical_path_transfer(&p->path, o->type, from, to, o->base);
        count_move(p, b->table, b->block, from, to);
    }
    p->steps += count / 2;
    if (count == 0 || !decide(a))
        return;
    for (const struct as_column_block *b = blocks; b < blocks + count; b++) {
        int *device = &p->tables[b->table].devices[b->block];
        *device = one + other - *device;
    }
    keep_if_best(a);
}

static void place_anew(struct as_annealer *a, size_t table)
{
    struct as_partition *p = a->partition;
    struct as_table_placement *own = &p->tables[table];
    for (int b = 0; b < own->option->blocks; b++)
        own->devices[b] = AS_UNPLACED;
    for (int b = 0; b < own->option->blocks; b++) {
        const int start = b == 0 ? *a->saved_devices : random_below(a, p->path.ndevices);
        const int earlier = random_below(a, 2) ? as_previous_device(p, table, b) : AS_UNPLACED;
        own->devices[b] = earlier != AS_UNPLACED
                              ? earlier
                              : as_best_device(p, table, b, NULL, start, MOST_PLACES_TRIED);
        as_partition_add(p, table, b, 1);
    }
}

/* Most options add more work than a better placing could make up for. A shard stands in the way
 * about as far as its time, times its share of the step. */
static bool may_pay(const struct as_annealer *a, const struct as_sharding_option *old,
                    const struct as_sharding_option *option)
{
    const struct as_critical_path *path = &a->partition->path;
    const struct as_shard_cost largest = as_cost_in_ms(path, old->type, old->largest);
    const double shard_ms = largest.ms / path->fastest + largest.ids + largest.values;
    const double gain_ms = shard_ms * AS_MIN(shard_ms / path->now.step_ms, 1);
    if (path->now.excess_bytes > 0)
        return true;
    return option->blocks <= MOST_GROWTH * old->blocks &&
           as_balanced_ms(path, option) - as_balanced_ms(path, old) <= gain_ms + 4 * a->temperature;
}

static void try_option(struct as_annealer *a, size_t table)
{
    struct as_partition *p = a->partition;
    struct as_table_placement *own = &p->tables[table];
    const struct as_option_list *options = &p->space->tables[table];
    const struct as_sharding_option *old = own->option;
    const struct as_sharding_option *option = &options->items[random_below(a, (int)options->count)];
    if (!may_pay(a, old, option))
        return;
    memcpy(a->saved_devices, own->devices, (size_t)old->blocks * sizeof *own->devices);
    for (int b = 0; b < old->blocks; b++)
        as_partition_add(p, table, b, -1);
    own->option = option;
    place_anew(a, table);
    p->steps += (as_option_shards(old) + as_option_shards(option) + p->path.ndevices / 8) / 3;
    if (decide(a)) {
        a->is_sorted &= option == old;
        keep_if_best(a);
        return;
    }
    own->option = old;
    memcpy(own->devices, a->saved_devices, (size_t)old->blocks * sizeof *own->devices);
}

/* From 0 to about the number of tables, and about log-uniform. */
static int random_distance(struct as_annealer *a)
{
    const int octaves = 64 - __builtin_clzll(a->partition->problem->task->ntables / 4 + 1);
    return random_below(a, 2 << random_below(a, octaves));
}

/* A swap is with a table of about the same time or size, so that fine and coarse exchanges are
 * tried alike at any number of tables. Half of the new cuts are tried on the heaviest tables. */
static void take_step(struct as_annealer *a)
{
    enum { SWAP_BY_SIZE = 5, SWAP = 11, MOVE = 12, MOVE_BACK = 14, CUT = 15, CUT_HEAVY = 16 };
    const struct as_search_space *space = a->partition->space;
    const int ntables = (int)space->problem->task->ntables;
    const int kind = random_below(a, space->has_choices ? CUT_HEAVY : MOVE_BACK);
    const int rank = random_below(a, ntables);
    a->partition->steps++;
    if (kind < SWAP) {
        const uint32_t *order = kind < SWAP_BY_SIZE ? a->by_size : a->by_time;
        const int other = rank + 1 + random_distance(a);
        if (other < ntables)
            try_swap(a, order[rank], order[other]);
    } else if (kind < MOVE_BACK) {
        try_move(a, (size_t)rank, kind >= MOVE);
    } else {
        try_option(a, a->by_weight[kind < CUT ? rank : random_distance(a) % ntables]);
    }
}

/* Takes steps until the partition has had `end` of them in all. */
static void sweep(struct as_annealer *a, int64_t end)
{
    struct as_partition *p = a->partition;
    a->energy = energy_of(a, as_partition_rating(p));
    while (p->steps < end)
        take_step(a);
}

/* The energy of a device that is off the mean by all of its load. */
static double device_energy(const struct as_annealer *a)
{
    const struct as_critical_path *path = &a->partition->path;
    return 3 * fmax(path->now.step_ms, 1e-30) / path->ndevices;
}

static int64_t sweep_length(const struct as_annealer *a)
{
    return AS_MAX((int64_t)a->partition->problem->task->ntables, 32);
}

/* It falls faster than it rises, so that most states break a cap by a little. A state that has
 * frozen over a cap is let go again. */
static void adapt_penalty(struct as_annealer *a, bool fits, double usual, double rise)
{
    a->penalty *= fits ? 1 / (rise * rise * rise * rise) : rise;
    a->penalty = a->penalty > usual * 1e5 ? usual : fmax(a->penalty, usual * 1e-6);
}

void as_anneal(struct as_annealer *a, int64_t steps, double heat)
{
    struct as_partition *p = a->partition;
    const int64_t first = p->steps, length = sweep_length(a);
    const double unit = device_energy(a), usual_penalty = unit / p->path.mean_capacity;
    const double cooling = LAST_HEAT / fmax(heat, LAST_HEAT);
    const double sweeps = (double)(steps + 1) / (double)length;
    const double rise = 1 + fmax(fmin(200 / sweeps, 1), 0.01);
    a->penalty = usual_penalty;
    a->ceiling = INFINITY;
    as_partition_save(p, &a->best);
    sort_tables(a);
    for (int64_t s = 1; p->steps + length <= first + steps && !a->timed_out; s++) {
        const double progress = (double)(p->steps - first) / (double)steps;
        a->temperature = pow(heat * pow(cooling, progress), 2) * unit;
        a->smoothing = 1 - pow(progress, 4);
        sweep(a, p->steps + length);
        for (int i = 0; i < REGROUPS_PER_SWEEP; i++)
            try_regroup(a);

        const struct as_plan_rating outcome = as_partition_rating(p);
        if (outcome.excess > 0 && as_rating_beats(outcome, a->best.outcome, 0))
            as_partition_save(p, &a->best);
        adapt_penalty(a, outcome.excess == 0, usual_penalty, rise);
        if (s % SWEEPS_BETWEEN_SORTS == 0) {
            if (!a->is_sorted)
                sort_tables(a);
            a->timed_out = as_now() > p->problem->deadline;
        }
    }
    as_partition_restore(p, &a->best);
}

void as_anneal_refine(struct as_annealer *a, int64_t steps)
{
    struct as_partition *p = a->partition;
    a->temperature = 0;
    a->penalty = 1e200; /* nothing that fits may cease to */
    a->smoothing = 1;
    a->ceiling = p->path.now.step_ms * (1 + 1e-12);
    a->best.outcome = (struct as_plan_rating){0}; /* so that no time goes on saving */
    sort_tables(a);
    sweep(a, p->steps + steps);
}
