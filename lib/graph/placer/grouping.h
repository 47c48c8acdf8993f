/* Groups that are wider than a graph's own. */
#ifndef AS_GRAPH_PLACER_GROUPING_H
#define AS_GRAPH_PLACER_GROUPING_H

#include "graph/placer/problem.h"

/* `tf` is the graph's own groups. `coplace` also joins each op that has one successor to it, unless
 * the two groups could not lie on the largest device together. */
enum as_grouper { AS_GROUPER_TF, AS_GROUPER_COPLACE };
extern const char *const as_grouper_names[];

/* The groups go in the pool. Fewer groups than devices are worth a notice. */
bool as_grouper_run(const struct as_place_problem *placing, enum as_grouper grouper,
                    struct as_groups *groups, struct as_mem_arena *pool, struct as_error *err);

/* `coplace`, joining no groups whose demand together would pass `bound`. */
bool as_coplace(const struct as_graph *graph, int64_t bound, struct as_groups *groups,
                struct as_mem_arena *pool, struct as_error *err);

/* The least that a device must hold for these ops: all their persistent bytes under the clock,
 * and one op's scratch and outputs. */
struct as_group_memory {
    int64_t persistent, running;
};
struct as_group_memory as_group_min_memory(const struct as_graph *graph, const struct as_groups *groups,
                                 int32_t group);

#endif
