/* w_inc's way of dealing groups: it keeps together what a first placement had joined, and splits a
 * component only to fill a device. */
#ifndef AS_GRAPH_PLACER_COMPONENTS_H
#define AS_GRAPH_PLACER_COMPONENTS_H

#include "graph/placer/group_sequence.h"

/* A stretch of the line. */
struct as_component {
    int32_t first, count;
    double value;
};

struct as_components {
    struct as_group_sequence *line;
    struct as_component *all; /* in the order of their making; none is ever rejoined */
    int32_t count;
};

/* Finds what is connected within each device, by edges or by groups, and reorders the line so that
 * each is one stretch. They go in the pool. */
bool as_components_find(struct as_components *components, const struct as_graph *graph,
                        struct as_group_sequence *line, struct as_mem_arena *pool, struct as_error *err);

/* Fills each device to within `tolerance` of its share of `total`, if it can. The last takes all
 * that is left. */
bool as_components_assign(struct as_components *components, const struct as_memory_shares *shares,
                        double total, double tolerance, struct as_error *err);

#endif
