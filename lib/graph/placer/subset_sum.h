/* Approximate subset sum: chooses items whose values add up to nearly a target. */
#ifndef AS_GRAPH_PLACER_SUBSET_SUM_H
#define AS_GRAPH_PLACER_SUBSET_SUM_H

#include "core/error.h"

struct as_subset_item {
    double value;
    int32_t id; /* the caller's */
    bool is_chosen;
};

struct as_subset_sum {
    struct as_subset_item *items; /* sorted by ascending value, with none chosen yet */
    int32_t count;
    double target, tolerance; /* a sum is acceptable within this fraction of the target */

    double sum;        /* of the chosen items; never above the acceptable range */
    int32_t too_large; /* if the sum is too low, the smallest item left out; otherwise -1 */
};

/* Takes the first acceptable subset, trying smaller items first. Failing that, it takes the largest
 * sum found and tops it up. Only the 64 largest items are tried in combination; the others are
 * taken greedily while they are needed and fit. */
bool as_subset_sum_solve(struct as_subset_sum *subset, struct as_error *err);

#endif
