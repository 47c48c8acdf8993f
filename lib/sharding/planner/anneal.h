/* Improving a partition by simulated annealing. A step moves a block, swaps two, or cuts a table in
 * another way and places its new blocks greedily.
 *
 * The energy is the partition's score, with two changes. While it is hot, each stage counts by its
 * power mean in place of its maximum; see critical_path.h. And each byte over a cap has a penalty,
 * which rises while the state breaks a cap and falls while it does not. So the state keeps crossing
 * the edge of what fits, where tight plans lie. The state to keep is still chosen by its outcome.
 */
#ifndef AS_SHARDING_PLANNER_ANNEAL_H
#define AS_SHARDING_PLANNER_ANNEAL_H

#include "core/random.h"
#include "sharding/planner/partition.h"

struct as_annealer {
    struct as_partition *partition;
    struct as_random random;
    bool timed_out;

    struct as_partition_snapshot best;     /* of the present run */
    uint32_t *by_time, *by_size; /* the tables, by their largest shard */
    bool is_sorted;
    uint32_t *by_weight; /* the tables, by their whole work, the most first */
    int *saved_devices;  /* of a table, while it tries another option */

    double temperature, penalty; /* in ms, and in ms for each byte of excess */
    double smoothing;            /* 1 for the power means, and 0 for the maxima */
    double energy;
    double ceiling; /* that the step may not pass */
};

bool as_annealer_create(struct as_annealer *annealer, struct as_partition *partition,
                        struct as_pool *pool, struct as_error *err);

/* `heat` is the first temperature, as the share of a device's load by which devices then differ. At
 * 0 it only descends. It leaves the best state that it met. */
void as_anneal(struct as_annealer *annealer, int64_t steps, double heat);

/* Evens out the other devices, and takes back needless cuts and moves, at no cost to the step. */
void as_anneal_refine(struct as_annealer *annealer, int64_t steps);

#endif
