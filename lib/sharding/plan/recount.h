/* Counts a plan's memory again with the settings of the run that will use it. */
#ifndef AS_SHARDING_PLAN_RECOUNT_H
#define AS_SHARDING_PLAN_RECOUNT_H

#include "sharding/plan/plan.h"

/* `task` has the plan's tables, with the run's batch size, dtypes and optimizers. If task->trains,
 * a whole training step is counted whatever the plan's memory rule; otherwise only the weights are.
 * Fails with AS_NO_FIT, naming those settings and the device. A plan with no limits passes. */
bool as_plan_recount(const struct as_plan *plan, const struct as_task *task, struct as_error *err);

#endif
