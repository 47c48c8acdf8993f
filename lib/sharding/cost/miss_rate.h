/* A table's miss-rate curve: the share of its lookups that miss an LRU cache, once training has
 * warmed it, as a function of the cache's size.
 *
 *     miss_curve        interpolation, and Che's approximation
 *     trace_curve       the curve of a trace, from its stack_distances
 *     dataset/tail_fit  the rates of the rows that a trace or its bins are too short to show
 */
#ifndef AS_SHARDING_COST_MISS_RATE_H
#define AS_SHARDING_COST_MISS_RATE_H

#include "sharding/cost/id_shares.h"

/* Fills in the miss rate of each point, which does not depend on the other points, and never rises
 * with the load factor. The table's own "miss_rates" come first, then the task's trace, and then
 * its features' bins. A feature without bins has uniform ids. */
bool as_table_miss_rates(struct as_id_shares *shares, size_t table,
                         struct as_miss_rate_point *points, size_t count, struct as_error *err);

#endif
