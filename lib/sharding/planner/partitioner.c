/* Places column blocks one at a time, each where it adds least to the critical path. */
#include "sharding/planner/partitioner.h"

#include "sharding/planner/proposer.h"

#include <math.h>
#include <stdlib.h>

#define FULLNESS_WEIGHT 0.25 /* the cost of load below the target, relative to load above it */

/* The part of a stage that is needed to compare devices for one block. */
struct stage_view {
    const double *loads;
    double ms_per_unit, target, fullness_weight;
};

static struct stage_view view_of(const struct as_critical_path *path, int s, bool is_balanced,
                                 double own)
{
    const struct as_path_stage *stage = &path->stages[s];
    const double expected = is_balanced ? stage->balanced_load : own;
    const double target = AS_MAX(AS_MAX(stage->now.max, expected), 1e-30);
    return (struct stage_view){.loads = stage->loads,
                               .ms_per_unit = stage->ms_per_unit,
                               .target = target,
                               .fullness_weight = FULLNESS_WEIGHT / target};
}

/* Load above the target lengthens the step. Load below it has a smaller, quadratic cost, because a
 * fuller device leaves fewer choices later. */
static inline double added_ms(const struct stage_view *v, int device, double amount)
{
    const double load = v->loads[device];
    return v->ms_per_unit * (AS_MAX(load + amount - v->target, 0) +
                             v->fullness_weight * amount * (load + amount / 2));
}

int as_best_device(struct as_partition *p, size_t table, int block, bool is_balanced, int first,
                   int count)
{
    const struct as_critical_path *path = &p->path;
    const struct as_sharding_option *o = p->tables[table].option;
    const int pin = p->problem->constraints[table].device, nspans = path->ndevices / o->span;
    if (pin >= 0 || nspans == 1)
        return AS_MAX(pin, 0);

    const struct stage_view compute = view_of(path, AS_COMPUTE_STAGE, is_balanced, o->largest.ms);
    const struct stage_view ids =
        view_of(path, as_ids_stage(o->exchange), is_balanced, o->largest.ids);
    const struct stage_view values =
        view_of(path, as_values_stage(o->exchange), is_balanced, o->largest.values);
    struct as_plan_rating best = AS_WORST_RATING;
    int choice = AS_UNPLACED, tried = 0;
    first -= first % o->span;
    for (; tried < nspans && (tried < count || choice == AS_UNPLACED); tried++, first += o->span) {
        struct as_plan_rating rating = {0};
        first = first < path->ndevices ? first : 0;
        for (int i = 0, d = first; i < o->span; i++, d++) {
            const struct as_path_device *device = &path->devices[d];
            const struct as_shard_cost cost = as_option_cost(o, i);
            const double available = device->capacity - device->bytes - path->now.common_bytes;
            rating.excess += AS_MAX(cost.bytes - AS_MAX(available, 0), 0);
            if (cost.host_bytes > 0)
                rating.excess += AS_MAX(
                    cost.host_bytes - AS_MAX(device->host_capacity - device->host_bytes, 0), 0);
            rating.score += added_ms(&compute, d, cost.ms * device->slowness) +
                            added_ms(&ids, d, cost.ids) + added_ms(&values, d, cost.values);
        }
        if (as_rating_beats(rating, best, 0) && as_can_place(p, table, block, first)) {
            best = rating;
            choice = first;
        }
    }
    p->steps += 1 + tried * o->span / 10;
    return choice;
}

/* Pinned blocks go first, then the widest spans, then the heaviest. A table's stay together. */
static int by_placement_order(const void *left, const void *right, void *partition)
{
    const struct as_partition *p = partition;
    const struct as_column_block *a = left, *b = right;
    const bool a_pinned = p->problem->constraints[a->table].device >= 0;
    const bool b_pinned = p->problem->constraints[b->table].device >= 0;
    const int a_span = p->tables[a->table].option->span, b_span = p->tables[b->table].option->span;
    return a_pinned != b_pinned     ? AS_COMPARE(b_pinned, a_pinned)
           : a_span != b_span       ? AS_COMPARE(b_span, a_span)
           : a->weight != b->weight ? AS_COMPARE(b->weight, a->weight)
           : a->table != b->table   ? AS_COMPARE(a->table, b->table)
                                    : AS_COMPARE(a->block, b->block);
}

/* A block's weight is its share of the time or of the memory. Memory counts only as far as it is
 * scarce. */
static size_t order_blocks(struct as_partition *p)
{
    const struct as_critical_path *path = &p->path;
    const size_t ntables = p->problem->task->ntables;
    double total_ms = 1e-300, total_bytes = 1e-300, host_bytes = 1e-300;
    size_t count = 0;
    for (size_t t = 0; t < ntables; t++) {
        total_ms += as_balanced_ms(path, p->tables[t].option);
        total_bytes += p->tables[t].option->total.bytes;
        host_bytes += p->tables[t].option->total.host_bytes;
    }
    const double available = fmax(path->mean_capacity - path->now.common_bytes, 1) * path->ndevices;
    const double scarcity = pow(fmin(total_bytes / available, 1), 4);
    const double host_scarcity =
        pow(fmin(host_bytes / fmax(path->mean_host_capacity * path->ndevices, 1), 1), 4);
    for (uint32_t t = 0; t < ntables; t++) {
        const struct as_sharding_option *o = p->tables[t].option;
        const double memory = fmax(o->total.bytes / total_bytes * scarcity,
                                   o->total.host_bytes / host_bytes * host_scarcity);
        const double weight = fmax(as_balanced_ms(path, o) / total_ms, memory);
        for (int b = 0; b < o->blocks; b++)
            p->blocks[count++] =
                (struct as_column_block){.table = t, .block = b, .weight = weight / o->blocks};
    }
    qsort_r(p->blocks, count, sizeof *p->blocks, by_placement_order, p);
    return count;
}

static void place(struct as_partition *p, const struct as_column_block *b, int first)
{
    p->tables[b->table].devices[b->block] = first;
    if (first == AS_UNPLACED)
        return;
    const double common_bytes = p->path.now.common_bytes; /* already counts every table */
    as_partition_add(p, b->table, b->block, 1);
    p->path.now.common_bytes = common_bytes;
    as_critical_path_update(&p->path);
    as_critical_path_commit(&p->path);
}

void as_partition_greedily(struct as_partition *p, const struct as_sharding_option *const *options)
{
    as_balanced_step_ms(&p->path, options, 1);
    as_critical_path_clear(&p->path);
    for (size_t t = 0; t < p->problem->task->ntables; t++) {
        p->tables[t].option = options[t];
        p->path.now.common_bytes += options[t]->common_bytes;
        for (int b = 0; b < options[t]->blocks; b++)
            p->tables[t].devices[b] = AS_UNPLACED;
    }
    as_critical_path_update(&p->path);
    as_critical_path_commit(&p->path);

    const struct as_column_block *end = p->blocks + order_blocks(p);
    for (const struct as_column_block *b = p->blocks; b < end; b++)
        place(p, b, as_previous_device(p, b->table, b->block));
    for (const struct as_column_block *b = p->blocks; b < end; b++)
        if (p->tables[b->table].devices[b->block] == AS_UNPLACED)
            place(p, b, as_best_device(p, b->table, b->block, true, 0, p->path.ndevices));
    p->steps += 4 * p->path.now.shards;
}
