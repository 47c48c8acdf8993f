/* Which tasks and plans the harness can time. The others are refused, since timing something else
 * in their place would not be a measurement of them. */
#ifndef AS_SHARDING_MEASURE_SUPPORT_H
#define AS_SHARDING_MEASURE_SUPPORT_H

#include "sharding/plan/plan.h"

/* Fails for a quantized table, or an optimizer that has no kernel. Warns about the parts of a
 * table's module that are left out of its time. */
bool as_task_check_timeable(const struct as_task *task, const struct as_observer *observer,
                            struct as_error *err);

/* Fails for a shard in host memory, and in a distributed run for a codec of under 16 bits. */
bool as_plan_check_timeable(const struct as_plan *plan, const struct as_task *task,
                            bool is_distributed, struct as_error *err);

#endif
