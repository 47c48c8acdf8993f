/* Table-wise placement by a greedy heuristic or at random. */
#include "sharding/plan/greedy.h"

#include "core/number.h"
#include "core/random.h"
#include "sharding/plan/memory_limit.h"

#include <math.h>
#include <stdlib.h>

double as_greedy_cost_dim(const struct as_table *table)
{
    return (double)table->dim * (double)table->nfeatures;
}

double as_greedy_cost_size(const struct as_table *table)
{
    return (double)table->rows * as_weight_row_bytes(table, table->dim);
}

double as_greedy_cost_lookup(const struct as_table *table)
{
    return (double)table->dim * as_table_pooling_factor(table);
}

double as_greedy_cost_size_lookup(const struct as_table *table)
{
    return as_greedy_cost_lookup(table) * log10((double)AS_MAX(table->rows, 1));
}

/* The cost and memory of one table, or their sums over the tables on a device. */
struct greedy_load {
    double cost, bytes;
    size_t table;
};

struct greedy_state {
    struct as_plan *plan;
    const struct as_task *task;
    struct greedy_load *tables, *devices;
    struct as_random *random; /* NULL for the greedy choice */
};

static int by_decreasing_cost(const void *left, const void *right)
{
    const struct greedy_load *a = left, *b = right;
    return a->cost != b->cost     ? AS_COMPARE(b->cost, a->cost)
           : a->bytes != b->bytes ? AS_COMPARE(b->bytes, a->bytes)
                                  : AS_COMPARE(b->table, a->table);
}

static double capacity(const struct greedy_state *p, int device)
{
    return p->plan->capacity[AS_HBM] ? (double)p->plan->capacity[AS_HBM][device] : INFINITY;
}

static int choose_device(const struct greedy_state *p, const struct greedy_load *table)
{
    int choice = -1;
    uint64_t candidates = 0;
    for (int d = 0; d < p->plan->ndevices; d++) {
        const struct greedy_load *device = &p->devices[d], *best = &p->devices[AS_MAX(choice, 0)];
        if (device->bytes + table->bytes > capacity(p, d))
            continue;
        bool lighter = device->cost < best->cost ||
                       (device->cost == best->cost && device->bytes < best->bytes);
        if (p->random ? as_random_below(p->random, ++candidates) == 0 : choice < 0 || lighter)
            choice = d;
    }
    return choice;
}

static double table_bytes(const struct as_plan *plan, const struct as_task *task, size_t table)
{
    return as_memory_total(as_shard_memory(task, plan, &plan->shards[table]));
}

bool as_fail_table_no_fit(const struct as_plan *plan, const struct as_task *task, size_t table,
                          double max_free, struct as_error *err)
{
    const int ndevices = plan->ndevices, largest = as_largest_device(plan);
    const double common = as_plan_common_bytes(task, plan);
    double all_tables = common * ndevices, largest_table = 0;
    for (size_t t = 0; t < task->ntables; t++) {
        all_tables += table_bytes(plan, task, t);
        largest_table = fmax(largest_table, table_bytes(plan, task, t) + common);
    }
    struct as_error remedy;
    if (largest_table > (double)plan->capacity[AS_HBM][largest])
        as_error_set(&remedy, AS_NO_FIT, "for the largest table, %s",
                     as_raise_memory_phrase(plan, largest, largest_table).text);
    else if (as_check_total_memory(plan, all_tables, &remedy))
        as_error_set(&remedy, AS_NO_FIT, "raise --ndevices or --max-memory, or try another --alg");
    return as_fail(err, AS_NO_FIT,
                   "%s needs %s, but the most free memory on %d device%s of %s is %s; %s",
                   as_table_label(task, table).text, as_bytes(table_bytes(plan, task, table)).text,
                   ndevices, AS_PLURAL(ndevices), as_memory_limit_phrase(plan, largest).text,
                   as_bytes(fmax(max_free, 0)).text, remedy.message);
}

static bool place_all(const struct greedy_state *p, struct as_error *err)
{
    const double common = as_plan_common_bytes(p->task, p->plan);
    for (int d = 0; d < p->plan->ndevices; d++)
        p->devices[d] = (struct greedy_load){.bytes = common};
    for (const struct greedy_load *table = p->tables; table < p->tables + p->task->ntables;
         table++) {
        int device = choose_device(p, table);
        if (device < 0) {
            double max_free = 0;
            for (int d = 0; d < p->plan->ndevices; d++)
                max_free = fmax(max_free, capacity(p, d) - p->devices[d].bytes);
            return as_fail_table_no_fit(p->plan, p->task, table->table, max_free, err);
        }
        p->devices[device].cost += table->cost;
        p->devices[device].bytes += table->bytes;
        p->plan->shards[table->table].device = device;
    }
    return true;
}

static bool place(struct greedy_state p, as_greedy_cost *cost_of, int attempts,
                  struct as_error *err)
{
    bool ok = false;
    if (AS_NEW(p.tables, p.task->ntables, err) && AS_NEW(p.devices, p.plan->ndevices, err)) {
        for (size_t t = 0; t < p.task->ntables; t++)
            p.tables[t] = (struct greedy_load){.cost = cost_of(&p.task->tables[t]),
                                               .bytes = table_bytes(p.plan, p.task, t),
                                               .table = t};
        qsort(p.tables, p.task->ntables, sizeof *p.tables, by_decreasing_cost);
        while (!ok && attempts-- > 0)
            ok = place_all(&p, err);
    }
    free(p.tables);
    free(p.devices);
    return ok;
}

bool as_place_greedily(struct as_plan *plan, const struct as_task *task, as_greedy_cost *cost_of,
                       struct as_error *err)
{
    return place((struct greedy_state){.plan = plan, .task = task}, cost_of, 1, err);
}

bool as_place_randomly(struct as_plan *plan, const struct as_task *task, uint64_t seed,
                       struct as_error *err)
{
    enum { ATTEMPTS = 16 }; /* with tight limits, the last tables may not fit */
    struct as_random random = as_random_stream(as_hash(seed, task->content), "random plan");
    return place((struct greedy_state){.plan = plan, .task = task, .random = &random},
                 as_greedy_cost_size, ATTEMPTS, err);
}
