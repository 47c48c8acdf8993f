/* Adapts a plan that was made from part of the data to the tables that all of it needs. */
#ifndef AS_TRAIN_PLAN_GROWTH_H
#define AS_TRAIN_PLAN_GROWTH_H

#include "sharding/plan/plan.h"

/* Gives each table with inferred rows as many as it has in `larger`, and warns of that. Each shard
 * keeps its device and its fraction of the rows. Returns whether any table grew; the plan's memory
 * must then be counted again. */
bool as_plan_grow(struct as_plan *plan, struct as_task *task, const struct as_task *larger,
                  const struct as_observer *observer);

#endif
