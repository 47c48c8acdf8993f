/* Trying every partition of a small task. Under tight and unequal caps, the few partitions that fit
 * may be no single step apart, and annealing can miss them. */
#ifndef AS_SHARDING_PLANNER_BRANCH_AND_BOUND_H
#define AS_SHARDING_PLANNER_BRANCH_AND_BOUND_H

#include "sharding/planner/partition.h"

enum { AS_MAX_EXHAUSTIVE_TABLES = 10 };

/* Replaces `best` by any partition that fits and beats it by `margin`, and leaves the partition
 * undefined. True if it has tried them all, and false if `steps` or the time ran out first. */
bool as_branch_and_bound(struct as_partition *partition, struct as_partition_snapshot *best, double margin,
                         int64_t steps);

#endif
