/* The best way to deal two devices' blocks between them. Where each holds only a few, and memory is
 * tight, no single move or swap suits both time and size. */
#ifndef AS_SHARDING_PLANNER_REPARTITION_H
#define AS_SHARDING_PLANNER_REPARTITION_H

#include "sharding/planner/partition.h"

/* Lists the blocks that should change sides, and returns their number. It is 0 if the two devices
 * hold too few blocks or too many. A byte over a cap costs `penalty` milliseconds. */
int as_repartition_pair(struct as_partition *partition, int one, int other, double penalty,
               struct as_column_block crossing[AS_MAX_CHANGED_BLOCKS]);

#endif
