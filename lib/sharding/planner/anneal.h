/* Improves a partition by simulated annealing. A step moves a block, swaps two blocks, or gives a
 * table another sharding option and places its new blocks greedily.
 *
 * The energy is the partition's score, with two changes. First, at high temperature each stage
 * counts by its power mean instead of its maximum; see critical_path.h. Second, each byte over a
 * memory limit has a penalty, which rises while the state is infeasible and falls while it fits.
 * The state therefore keeps crossing the feasibility boundary, which is where the best plans under
 * tight memory are. The state to keep is still chosen by its rating. */
#ifndef AS_SHARDING_PLANNER_ANNEAL_H
#define AS_SHARDING_PLANNER_ANNEAL_H

#include "core/random.h"
#include "sharding/planner/partition.h"

struct as_annealer {
    struct as_partition *partition;
    struct as_random random;
    bool timed_out;

    struct as_partition_snapshot best; /* of the current run */
    uint32_t *by_time, *by_size;       /* the tables, sorted by their largest shard */
    bool is_sorted;
    uint32_t *by_weight; /* the tables, by decreasing total work */
    int *saved_devices;  /* of a table, while it tries another option */

    double temperature, penalty; /* in ms, and in ms for each byte of excess */
    double smoothing;            /* 1 for the power means, and 0 for the maxima */
    double energy;
    double max_step_ms; /* an upper limit on the step time */
};

bool as_annealer_create(struct as_annealer *annealer, struct as_partition *partition,
                        struct as_mem_arena *arena, struct as_error *err);

/* Anneals for `steps` steps, and leaves the best state that it visited. `heat` sets the initial
 * temperature, as the fraction of a device's load by which devices then differ. At 0 this is pure
 * descent. */
void as_anneal(struct as_annealer *annealer, int64_t steps, double heat);

/* Balances the non-critical devices and undoes needless splits and moves, without making the step
 * any longer. */
void as_anneal_refine(struct as_annealer *annealer, int64_t steps);

/* Finds the best way to redistribute the blocks of two devices between them. When each holds only a
 * few blocks and memory is tight, no single move or swap improves both time and memory.
 *
 * Lists the blocks that should switch devices, and returns their number. It is 0 if the two devices
 * hold too few blocks or too many. A byte over a memory limit costs `penalty` ms. */
int as_repartition_pair(struct as_partition *partition, int one, int other, double penalty,
                        struct as_column_block to_move[AS_MAX_CHANGED_BLOCKS]);

#endif
