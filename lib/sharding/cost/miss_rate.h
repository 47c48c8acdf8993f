/* A table's miss-rate curve: the share of its lookups that miss an LRU cache, once training has
 * warmed it, as a function of the cache's size. */
#ifndef AS_SHARDING_COST_MISS_RATE_H
#define AS_SHARDING_COST_MISS_RATE_H

#include "sharding/cost/id_shares.h"

/* Fills in the miss rate of each point. Their load factors must rise. The table's own "miss_rates"
 * come first, then the task's trace, and then its features' bins. */
bool as_table_miss_rates(struct as_id_shares *shares, size_t table,
                         struct as_miss_rate_point *points, size_t count, struct as_error *err);

#endif
