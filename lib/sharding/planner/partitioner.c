/* Placing blocks one at a time, each where it adds least to the critical path. */
#include "sharding/planner/partition.h"
#include "sharding/planner/proposer.h"

#include <math.h>
#include <stdlib.h>

#define FULLNESS_WEIGHT 0.25 /* of filling a device below the target, against passing it */

/* A stage, as one block's places are compared. */
struct stage_view {
    const double *loads;
    double ms_per_unit, target, fullness_weight;
};

static struct stage_view view_of(const struct as_critical_path *path, int s, const double *targets,
                                 double own)
{
    const struct as_path_stage *stage = &path->stages[s];
    const double expected = targets ? targets[s] : own;
    const double target = AS_MAX(AS_MAX(stage->now.max, expected), 1e-30);
    return (struct stage_view){stage->loads, stage->ms_per_unit, target, FULLNESS_WEIGHT / target};
}

/* Going over the target lengthens the step. Below it, a fuller device leaves less choice later. */
static inline double added_ms(const struct stage_view *v, int device, double amount)
{
    const double load = v->loads[device];
    return v->ms_per_unit * (AS_MAX(load + amount - v->target, 0) +
                             v->fullness_weight * amount * (load + amount / 2));
}

int as_best_device(struct as_partition *p, size_t table, int block, const double *targets, int first,
                  int count)
{
    const struct as_critical_path *path = &p->path;
    const struct as_sharding_option *o = p->tables[table].option;
    const int pin = p->problem->rules[table].device, places = path->ndevices / o->span;
    if (pin >= 0 || places == 1)
        return AS_MAX(pin, 0);

    const struct stage_view compute = view_of(path, AS_COMPUTE_STAGE, targets, o->largest.ms);
    const struct stage_view ids = view_of(path, as_ids_stage(o->type), targets, o->largest.ids);
    const struct stage_view values =
        view_of(path, as_values_stage(o->type), targets, o->largest.values);
    struct as_plan_rating best = {INFINITY, INFINITY};
    int choice = AS_UNPLACED, tried = 0;
    first -= first % o->span;
    for (; tried < places && (tried < count || choice == AS_UNPLACED); tried++, first += o->span) {
        struct as_plan_rating here = {0};
        first = first < path->ndevices ? first : 0;
        for (int i = 0, d = first; i < o->span; i++, d++) {
            const struct as_path_device *device = &path->devices[d];
            const struct as_shard_cost cost = as_option_cost(o, i);
            const double room = device->capacity - device->bytes - path->now.common_bytes;
            here.excess += AS_MAX(cost.bytes - AS_MAX(room, 0), 0);
            here.score += added_ms(&compute, d, cost.ms * device->slowness) +
                          added_ms(&ids, d, cost.ids) + added_ms(&values, d, cost.values);
        }
        if (as_rating_beats(here, best, 0) && as_can_place(p, table, block, first)) {
            best = here;
            choice = first;
        }
    }
    p->steps += 1 + tried * o->span / 10;
    return choice;
}

/* Those with no choice come first, then the widest, then the heaviest. A table's stay together. */
static int by_turn(const void *left, const void *right, void *partition)
{
    const struct as_partition *p = partition;
    const struct as_column_block *a = left, *b = right;
    const bool a_pinned = p->problem->rules[a->table].device >= 0;
    const bool b_pinned = p->problem->rules[b->table].device >= 0;
    const int a_span = p->tables[a->table].option->span, b_span = p->tables[b->table].option->span;
    return a_pinned != b_pinned     ? AS_ORDER(b_pinned, a_pinned)
           : a_span != b_span       ? AS_ORDER(b_span, a_span)
           : a->weight != b->weight ? AS_ORDER(b->weight, a->weight)
           : a->table != b->table   ? AS_ORDER(a->table, b->table)
                                    : AS_ORDER(a->block, b->block);
}

/* Size counts towards going first only as far as memory is scarce. */
static size_t order_blocks(struct as_partition *p)
{
    const struct as_critical_path *path = &p->path;
    const size_t ntables = p->problem->task->ntables;
    double total_ms = 1e-300, total_bytes = 1e-300;
    size_t count = 0;
    for (size_t t = 0; t < ntables; t++) {
        total_ms += as_balanced_ms(path, p->tables[t].option);
        total_bytes += p->tables[t].option->total.bytes;
    }
    const double room = fmax(path->mean_capacity - path->now.common_bytes, 1) * path->ndevices;
    const double scarcity = pow(fmin(total_bytes / room, 1), 4);
    for (uint32_t t = 0; t < ntables; t++) {
        const struct as_sharding_option *o = p->tables[t].option;
        const double weight =
            fmax(as_balanced_ms(path, o) / total_ms, o->total.bytes / total_bytes * scarcity);
        for (int b = 0; b < o->blocks; b++)
            p->blocks[count++] = (struct as_column_block){t, b, weight / o->blocks};
    }
    qsort_r(p->blocks, count, sizeof *p->blocks, by_turn, p);
    return count;
}

static void place(struct as_partition *p, const struct as_column_block *b, int first)
{
    p->tables[b->table].devices[b->block] = first;
    if (first == AS_UNPLACED)
        return;
    const double common_bytes = p->path.now.common_bytes; /* which has them all already */
    as_partition_add(p, b->table, b->block, 1);
    p->path.now.common_bytes = common_bytes;
    as_critical_path_update(&p->path);
    as_critical_path_commit(&p->path);
}

void as_partition_greedily(struct as_partition *p, const struct as_sharding_option *const *options)
{
    double targets[AS_STAGES];
    as_balanced_step_ms(&p->path, options, 1, targets);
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
            place(p, b, as_best_device(p, b->table, b->block, targets, 0, p->path.ndevices));
    p->steps += 4 * p->path.now.shards;
}
