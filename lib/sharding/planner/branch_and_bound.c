#include "sharding/planner/branch_and_bound.h"

#include "core/machine.h"

#include <math.h>
#include <stdlib.h>

/* The least that some tables add, whatever their options. */
struct least {
    size_t table;
    double even_ms, compute_ms, bytes;
};

struct tree {
    struct as_partition *partition;
    struct as_partition_snapshot *best;
    double margin, room;
    int64_t end, next_clock_check; /* in steps */

    /* In the order of branching. */
    struct least tables[AS_MAX_EXHAUSTIVE_TABLES];
};

static double bytes_in_all(const struct as_critical_path *path, const struct as_sharding_option *o)
{
    return o->total.bytes + o->common_bytes * path->ndevices;
}

/* More shards never make a partition faster or smaller. `whole` is the least that all tables add.
 */
static bool may_win(const struct tree *t, struct least whole)
{
    const struct as_critical_path *path = &t->partition->path;
    const struct as_plan_rating so_far = as_partition_rating(t->partition);
    const double slowest_ms = path->stages[AS_COMPUTE_STAGE].now.ms;
    const double launch_ms = as_launch_ms(t->partition->problem->pricer) / path->fastest;
    const double to_come = AS_MAX(whole.compute_ms + launch_ms - slowest_ms, 0);
    const struct as_plan_rating bound = {.score =
                                         AS_MAX(so_far.score + to_come, whole.even_ms + launch_ms)};
    return so_far.excess == 0 && whole.bytes <= t->room &&
           as_rating_beats(bound, t->best->outcome, t->margin);
}

static bool may_go_on(struct tree *t)
{
    enum { STEPS_BETWEEN_CLOCK_CHECKS = 4096 };
    const struct as_partition *p = t->partition;
    if (p->steps >= t->next_clock_check) {
        t->next_clock_check = p->steps + STEPS_BETWEEN_CLOCK_CHECKS;
        t->end = as_now() > p->problem->deadline ? 0 : t->end;
    }
    return p->steps < t->end;
}

static void add_block(struct as_partition *p, size_t table, int block, int sign)
{
    as_partition_add(p, table, block, sign);
    as_partition_update(p);
    as_critical_path_commit(&p->path);
    p->steps += p->tables[table].option->span;
}

static void branch_on_option(struct tree *t, size_t depth, struct least whole);

/* A table's blocks are alike, so their places may as well ascend. */
static void branch_on_place(struct tree *t, size_t depth, int block, struct least whole)
{
    struct as_partition *p = t->partition;
    const size_t table = t->tables[depth].table;
    struct as_table_placement *a = &p->tables[table];
    if (block == a->option->blocks) {
        branch_on_option(t, depth + 1, whole);
        return;
    }
    for (int first = block > 0 ? a->devices[block - 1] : 0;
         first < p->path.ndevices && may_go_on(t); first += a->option->span) {
        if (!as_can_place(p, table, block, first))
            continue;
        a->devices[block] = first;
        add_block(p, table, block, 1);
        if (may_win(t, whole))
            branch_on_place(t, depth, block + 1, whole);
        add_block(p, table, block, -1);
    }
    a->devices[block] = AS_UNPLACED;
}

static void branch_on_option(struct tree *t, size_t depth, struct least whole)
{
    struct as_partition *p = t->partition;
    if (depth == p->problem->task->ntables) {
        as_partition_save(p, t->best);
        return;
    }
    const struct least *own = &t->tables[depth];
    const struct as_option_list *options = &p->space->tables[own->table];
    for (const struct as_sharding_option *o = options->items; o < options->items + options->count;
         o++) {
        const struct least with = {
            .even_ms = whole.even_ms - own->even_ms + as_balanced_ms(&p->path, o),
            .compute_ms = whole.compute_ms - own->compute_ms + o->total.ms / p->path.speeds,
            .bytes = whole.bytes - own->bytes + bytes_in_all(&p->path, o),
        };
        p->tables[own->table].option = o;
        for (int b = 0; b < o->blocks; b++)
            p->tables[own->table].devices[b] = AS_UNPLACED;
        if (may_win(t, with))
            branch_on_place(t, depth, 0, with);
    }
}

static struct least least_of(const struct as_partition *p, size_t table)
{
    const struct as_option_list *options = &p->space->tables[table];
    struct least least = {table, INFINITY, INFINITY, INFINITY};
    for (const struct as_sharding_option *o = options->items; o < options->items + options->count;
         o++) {
        least.even_ms = fmin(least.even_ms, as_balanced_ms(&p->path, o));
        least.compute_ms = fmin(least.compute_ms, o->total.ms / p->path.speeds);
        least.bytes = fmin(least.bytes, bytes_in_all(&p->path, o));
    }
    return least;
}

static int largest_first(const void *left, const void *right)
{
    const struct least *a = left, *b = right;
    return a->bytes != b->bytes ? AS_ORDER(b->bytes, a->bytes) : AS_ORDER(a->table, b->table);
}

bool as_branch_and_bound(struct as_partition *p, struct as_partition_snapshot *best, double margin,
                         int64_t steps)
{
    const size_t ntables = p->problem->task->ntables;
    struct tree t = {.partition = p, .best = best, .margin = margin, .end = p->steps + steps};
    struct least whole = {0};
    as_critical_path_clear(&p->path);
    for (int d = 0; d < p->path.ndevices; d++)
        t.room += p->path.devices[d].capacity - p->space->common_bytes;
    for (size_t i = 0; i < ntables; i++) {
        t.tables[i] = least_of(p, i);
        whole.even_ms += t.tables[i].even_ms;
        whole.compute_ms += t.tables[i].compute_ms;
        whole.bytes += t.tables[i].bytes;
    }
    qsort(t.tables, ntables, sizeof *t.tables, largest_first);
    branch_on_option(&t, 0, whole);
    return p->steps < t.end;
}
