/* The greedy partitioner, which places the column blocks of a proposal on devices. */
#ifndef AS_SHARDING_PLANNER_PARTITIONER_H
#define AS_SHARDING_PLANNER_PARTITIONER_H

#include "sharding/planner/partition.h"

/* Replaces the partition with one of `options`, which has an entry for each table. The heaviest
 * block goes first, each where it adds least. When replanning, a block first goes where most
 * of it already is. */
void as_partition_greedily(struct as_partition *partition,
                           const struct as_sharding_option *const *options);

/* Returns the first device of the span where a block adds least to the stages, whose loads are
 * expected to reach their balanced_load if `is_balanced`, or else their current maxima. It tries
 * `count` spans in a ring, starting with the one that holds device `first`. */
int as_best_device(struct as_partition *partition, size_t table, int block, bool is_balanced,
                   int first, int count);

#endif
