/* How a sequence of lookups reuses its rows: their depths in an LRU stack, and how often each comes
 * back. To save time it can follow a sample of the rows, chosen by a hash of their ids, as SHARDS
 * does (Waldspurger et al., FAST 2015). All counts are then of the sample. */
#ifndef AS_SHARDING_COST_STACK_DISTANCES_H
#define AS_SHARDING_COST_STACK_DISTANCES_H

#include "sharding/dataset/tail_fit.h"

struct as_stack_distances {
    uint32_t lookups; /* of all rows */
    double sampling_rate;

    uint32_t distinct;
    uint32_t *first_lookups; /* the position of each row's, in rising order */
    uint32_t *deeper_than;   /* for each depth up to `distinct`, the reuses that lay deeper */

    /* Rows by their number of visits. A visit is a lookup with those that follow it closely, so
     * that a burst, such as one user's session, is not taken for popularity. */
    struct as_row_counts visits;
    /* Whether the lookups clearly differ from independent draws: within a visit, and in the times
     * of a row's visits. The second also holds for a cyclic scan. */
    bool has_bursts, has_drift;
    struct as_mem_arena arena;
};

/* Set the first two fields, and zero the others. Clear the arena afterwards, even on failure. */
bool as_stack_distances_count(struct as_stack_distances *distances, const uint32_t *ids,
                              int64_t rows, struct as_error *err);

#endif
