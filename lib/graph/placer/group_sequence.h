/* Groups that stand in a line, each with a value that stands for its memory. A balancer deals them
 * to the devices by value, and corrects the values by the peaks that come of it. */
#ifndef AS_GRAPH_PLACER_GROUP_SEQUENCE_H
#define AS_GRAPH_PLACER_GROUP_SEQUENCE_H

#include "graph/placer/memory_shares.h"

struct as_group_sequence {
    struct as_groups groups;
    int32_t *order;  /* the groups, from the front */
    double *values;  /* for each group */
    int32_t *device; /* the same */
};

/* Lines the groups up in the reverse of the order in which a depth-first search finishes them. That
 * is topological if they form no cycle, and defined even so. With `device_of`, they start on their
 * ops' devices, and edges between devices are ignored. A group's value is its number of ops. All
 * goes in the pool. */
bool as_sequence_create(struct as_group_sequence *line, const struct as_graph *graph,
                          const struct as_groups *groups, const int32_t *device_of,
                          struct as_mem_arena *pool, struct as_error *err);

void as_sequence_value_by_time(struct as_group_sequence *line, const struct as_graph *graph);

/* Gives each device in turn a stretch with its share of the value. A group that reaches a boundary
 * goes to the later device, so a device may get none. */
void as_sequence_partition(struct as_group_sequence *line, const struct as_memory_shares *shares);

/* Makes the values on each device add up to its peak. */
void as_sequence_rescale(struct as_group_sequence *line, const struct as_memory_shares *shares,
                           const int64_t *peaks);

/* The correction between two cuts: each value grows in proportion to its device's peak. Where the
 * shares differ, so should the peaks, and the values are rescaled instead. */
void as_sequence_update(struct as_group_sequence *line, const struct as_memory_shares *shares,
                          const int64_t *peaks);

void as_sequence_place(const struct as_group_sequence *line, int32_t *device_of);

#endif
