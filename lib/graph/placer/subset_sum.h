/* Approximate subset sum: choosing items whose values add up to nearly a target. */
#ifndef AS_GRAPH_PLACER_SUBSET_SUM_H
#define AS_GRAPH_PLACER_SUBSET_SUM_H

#include "core/error.h"

struct as_subset_item {
    double value;
    int32_t id; /* the caller's */
    bool is_chosen;
};

struct as_subset_sum {
    struct as_subset_item *items; /* by rising value, and none chosen yet */
    int32_t count;
    double target, tolerance; /* a sum will do if it is within this fraction of the target */

    double sum;        /* of those chosen; never too high */
    int32_t too_large; /* if the sum is too low, the least item left out; else, or if none is, -1 */
};

/* Takes the first subset that will do, trying the smaller items first. Failing that, it takes the
 * largest sum that it saw, and tops that up. Only the 64 largest items are tried in combinations:
 * any others are simply taken, for as long as they are needed and fit. */
bool as_subset_sum_solve(struct as_subset_sum *subset, struct as_error *err);

#endif
