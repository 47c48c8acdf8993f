/* Offloading: plans a model that is larger than its devices, by keeping some tables in host memory.
 *
 *     1. kernel_choice chooses the tables and their cache sizes, so as to nearly fill the devices.
 *     2. The search shards and places the tables. If they do not pack, step 1 runs with less,
 *        and in the end the search chooses between the device and the host itself.
 *     3. The caches grow into the memory that each device has left.
 *     4. With few tables, this is repeated for other widths of cache lines, and the fastest wins.
 */
#ifndef AS_SHARDING_PLANNER_OFFLOAD_H
#define AS_SHARDING_PLANNER_OFFLOAD_H

#include "sharding/planner/search.h"

/* Like as_search. Tables go to the host only if their constraints demand it, or if no plan fits on
 * the devices. */
bool as_search_with_offload(const struct as_sharding_problem *problem, struct as_plan *plan,
                            struct as_search_stats *stats, struct as_error *err);

#endif
