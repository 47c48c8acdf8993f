/* A sequence of groups, each with a value that estimates its memory. A balancer divides the
 * sequence among the devices by value, and corrects the values from the resulting peaks. */
#ifndef AS_GRAPH_PLACER_GROUP_SEQUENCE_H
#define AS_GRAPH_PLACER_GROUP_SEQUENCE_H

#include "graph/placer/memory_shares.h"

struct as_group_sequence {
    struct as_groups groups;
    int32_t *order;  /* the groups, in sequence */
    double *values;  /* for each group */
    int32_t *device; /* for each group */
};

/* Orders the groups in reverse DFS postorder, which is topological if they form no cycle, and well
 * defined even if they do. With `device_of`, groups start on their ops' devices, and edges between
 * devices are ignored. A group's value is its op count. The arrays come from the arena. */
bool as_sequence_create(struct as_group_sequence *sequence, const struct as_graph *graph,
                        const struct as_groups *groups, const int32_t *device_of,
                        struct as_mem_arena *arena, struct as_error *err);

void as_sequence_value_by_time(struct as_group_sequence *sequence, const struct as_graph *graph);

/* Gives each device in turn a contiguous range with its share of the total value. A group that
 * reaches a boundary goes to the later device, so a device may get none. */
void as_sequence_partition(struct as_group_sequence *sequence,
                           const struct as_memory_shares *shares);

/* Makes the values on each device add up to its peak. */
void as_sequence_rescale(struct as_group_sequence *sequence, const struct as_memory_shares *shares,
                         const int64_t *peaks);

/* Corrects the values between two rounds, multiplying each by its device's peak. With unequal
 * shares the peaks are meant to differ, so the values are rescaled instead. */
void as_sequence_update(struct as_group_sequence *sequence, const struct as_memory_shares *shares,
                        const int64_t *peaks);

void as_sequence_place(const struct as_group_sequence *sequence, int32_t *device_of);

#endif
