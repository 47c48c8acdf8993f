/* The rules that place whole tables one at a time and never look back. Each sets the devices of a
 * plan from as_plan_table_wise, and fails with AS_NO_FIT rather than pass a cap. */
#ifndef AS_SHARDING_PLAN_GREEDY_H
#define AS_SHARDING_PLAN_GREEDY_H

#include "sharding/plan/plan.h"

typedef double as_greedy_cost(const struct as_table *table);

as_greedy_cost as_greedy_cost_dim;         /* dim */
as_greedy_cost as_greedy_cost_size;        /* bytes of weights */
as_greedy_cost as_greedy_cost_lookup;      /* dim x pooling factor */
as_greedy_cost as_greedy_cost_size_lookup; /* dim x pooling factor x log10(rows) */

/* Heaviest table first, onto the lightest device with room. Ties fall as in AutoShard: the larger
 * and then the later table first; the emptier and then the lower device. */
bool as_place_greedily(struct as_plan *plan, const struct as_task *task, as_greedy_cost *weigh,
                       struct as_error *err);

/* Largest table first, onto any device with room. While no cap binds, that is an independent
 * uniform draw for each table. The plan depends on the seed and the task's content alone. */
bool as_place_randomly(struct as_plan *plan, const struct as_task *task, uint64_t seed,
                       struct as_error *err);

/* Fails with AS_NO_FIT, for a table that needs more than the most `room` that is left anywhere. */
bool as_fail_table_no_fit(const struct as_plan *plan, const struct as_task *task, size_t table,
                     double room, struct as_error *err);

#endif
