/* The greedy heuristics and random placement, which place whole tables one at a time. Each sets the
 * devices of a plan from as_plan_table_wise, and fails with AS_NO_FIT rather than exceed a memory
 * limit. */
#ifndef AS_SHARDING_PLAN_GREEDY_H
#define AS_SHARDING_PLAN_GREEDY_H

#include "sharding/plan/plan.h"

typedef double as_greedy_cost(const struct as_table *table);

as_greedy_cost as_greedy_cost_dim;         /* dim */
as_greedy_cost as_greedy_cost_size;        /* bytes of weights */
as_greedy_cost as_greedy_cost_lookup;      /* dim x pooling factor */
as_greedy_cost as_greedy_cost_size_lookup; /* dim x pooling factor x log10(rows) */

/* Takes the tables by decreasing cost, and puts each on the least loaded device that it fits on.
 * Ties break as in AutoShard: the larger and then the later table goes first, onto the emptier and
 * then the lower-numbered device. */
bool as_place_greedily(struct as_plan *plan, const struct as_task *task, as_greedy_cost *cost,
                       struct as_error *err);

/* Takes the tables by decreasing size, and puts each on a random device that it fits on. While no
 * limit is reached, the draws are independent and uniform. The plan depends only on the seed and
 * the task's content. */
bool as_place_randomly(struct as_plan *plan, const struct as_task *task, uint64_t seed,
                       struct as_error *err);

/* Fails with AS_NO_FIT for a table that needs more than `max_free`, the most left on any device. */
bool as_fail_table_no_fit(const struct as_plan *plan, const struct as_task *task, size_t table,
                          double max_free, struct as_error *err);

#endif
