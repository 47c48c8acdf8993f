/* Finds the best way to redistribute the blocks of two devices between them. When each holds only a
 * few blocks and memory is tight, no single move or swap improves both time and memory. */
#ifndef AS_SHARDING_PLANNER_REPARTITION_H
#define AS_SHARDING_PLANNER_REPARTITION_H

#include "sharding/planner/partition.h"

/* Lists the blocks that should switch devices, and returns their number. It is 0 if the two devices
 * hold too few blocks or too many. A byte over a memory limit costs `penalty` ms. */
int as_repartition_pair(struct as_partition *partition, int one, int other, double penalty,
                        struct as_column_block to_move[AS_MAX_CHANGED_BLOCKS]);

#endif
