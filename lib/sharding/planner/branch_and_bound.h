/* Exhaustive search over the partitions of a small task. Under tight and unequal memory limits, the
 * few partitions that fit may be several moves apart, so annealing can miss them. */
#ifndef AS_SHARDING_PLANNER_BRANCH_AND_BOUND_H
#define AS_SHARDING_PLANNER_BRANCH_AND_BOUND_H

#include "sharding/planner/partition.h"

enum { AS_MAX_EXHAUSTIVE_TABLES = 10 };

/* Replaces `best` with any partition that fits and beats it by `margin`, and leaves `partition`
 * undefined. Returns true if the search completed, and false if it ran out of steps or time. */
bool as_branch_and_bound(struct as_partition *partition, struct as_partition_snapshot *best,
                         double margin, int64_t steps);

#endif
