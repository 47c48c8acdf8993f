/* The rules that place whole tables one at a time and never look back. Each sets the devices of a
 * plan from as_plan_table_wise, and fails with AS_NO_FIT rather than pass a cap. */
#ifndef AS_SHARDING_PLAN_GREEDY_H
#define AS_SHARDING_PLAN_GREEDY_H

#include "sharding/plan/plan.h"

typedef double as_weigh(const struct as_table *table);

as_weigh as_weigh_dim;         /* dim */
as_weigh as_weigh_size;        /* bytes of weights */
as_weigh as_weigh_lookup;      /* dim x pooling factor */
as_weigh as_weigh_size_lookup; /* dim x pooling factor x log10(rows) */

/* Heaviest table first, onto the lightest device with room. Ties fall as in AutoShard: the larger
 * and then the later table first; the emptier and then the lower device. */
bool as_place_greedily(struct as_plan *plan, const struct as_task *task, as_weigh *weigh,
                       struct as_error *err);

/* Largest table first, onto any device with room. While no cap binds, that is an independent
 * uniform draw for each table. The plan depends on the seed and the task's content alone. */
bool as_place_randomly(struct as_plan *plan, const struct as_task *task, uint64_t seed,
                       struct as_error *err);

/* Fails with AS_NO_FIT, for a table that needs more than the most `room` that is left anywhere. */
bool as_refuse_table(const struct as_plan *plan, const struct as_task *task, size_t table,
                     double room, struct as_error *err);

#endif
