/* Counting a plan's memory again, for the run that will use it. */
#ifndef AS_SHARDING_PLAN_RECOUNT_H
#define AS_SHARDING_PLAN_RECOUNT_H

#include "sharding/plan/plan.h"

/* `task` has the plan's tables, with the run's batch, precisions and optimizers. If it `trains`,
 * the whole training step is counted, whatever rule the plan was made under; otherwise the weights
 * alone. Fails with AS_NO_FIT, naming those settings and the device. A plan with no caps passes. */
bool as_plan_recount(const struct as_plan *plan, const struct as_task *task, struct as_error *err);

#endif
