/* w_inc's assignment of groups to devices. It keeps together what the initial placement left
 * connected on one device, and splits such a component only to fill a device. */
#ifndef AS_GRAPH_PLACER_COMPONENTS_H
#define AS_GRAPH_PLACER_COMPONENTS_H

#include "graph/placer/group_sequence.h"

/* A contiguous range of the sequence. */
struct as_component {
    int32_t first, count;
    double value;
};

struct as_components {
    struct as_group_sequence *sequence;
    struct as_component *all; /* in creation order; split components are never rejoined */
    int32_t count;
};

/* Finds the connected components of the groups on each device, and reorders the sequence so that
 * each is contiguous. They are allocated from the arena. */
bool as_components_find(struct as_components *components, const struct as_graph *graph,
                        struct as_group_sequence *sequence, struct as_mem_arena *arena,
                        struct as_error *err);

/* Fills each device to within `tolerance` of its share of `total`, where possible. The last device
 * takes the rest. */
bool as_components_assign(struct as_components *components, const struct as_memory_shares *shares,
                          double total, double tolerance, struct as_error *err);

#endif
