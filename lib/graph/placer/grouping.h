/* Baechi's groupers, which widen a graph's colocation groups. */
#ifndef AS_GRAPH_PLACER_GROUPING_H
#define AS_GRAPH_PLACER_GROUPING_H

#include "graph/placer/problem.h"

/* `tf` keeps the graph's own groups. `coplace` also joins an op to its only successor, unless the
 * merged group would not fit on the largest device. */
enum as_grouper { AS_GROUPER_TF, AS_GROUPER_COPLACE };
extern const char *const as_grouper_names[];

/* The groups are allocated from the arena. Warns if coplace leaves fewer groups than devices. */
bool as_grouper_run(const struct as_place_problem *problem, enum as_grouper grouper,
                    struct as_groups *groups, struct as_mem_arena *arena, struct as_error *err);

/* Runs `coplace`, without merging groups whose minimum memory together would exceed `bound`. */
bool as_coplace(const struct as_graph *graph, int64_t bound, struct as_groups *groups,
                struct as_mem_arena *arena, struct as_error *err);

/* The minimum memory that a group needs under the clock simulator: all its persistent bytes, plus
 * the scratch and outputs of its largest op. */
struct as_group_memory {
    int64_t persistent, running;
};
struct as_group_memory as_group_min_memory(const struct as_graph *graph,
                                           const struct as_groups *groups, int32_t group);

#endif
