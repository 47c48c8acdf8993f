/* A method's own account of memory, as it runs the nodes one by one in some topological order:
 *
 *     incoming = as_tracker_incoming(&ledger, node, device);
 *     if (as_tracker_shortfall(&ledger, node, device, incoming) <= 0)
 *         as_tracker_run(&ledger, node, device);
 *
 * A group's first node binds it to a device, and charges all its persistent bytes. Under the clock
 * they also count against the device's earlier peak, and received copies take memory.
 *
 * It is an estimate, since the simulator may take the ops in another order. */
#ifndef AS_GRAPH_PLACER_MEMORY_TRACKER_H
#define AS_GRAPH_PLACER_MEMORY_TRACKER_H

#include "graph/placer/nodes.h"

enum { AS_UNBOUND = -1 };

struct as_tracked_device {
    int64_t budget;   /* a group is bound only within it; it is at most the limit */
    int64_t admitted; /* the most that a binding has asked for */
    int64_t persistent, live, reserved;
    int64_t peak; /* of `live` */
    int32_t peak_turn;
};

/* A tensor on a device other than its producer's. */
struct as_replica {
    int32_t device, next;
    int64_t arrival_us;
};

struct as_memory_tracker {
    const struct as_nodes *nodes;
    const struct as_devices *devices;
    bool by_clock;
    bool reserves;               /* binding also sets aside room for the group's nodes to run in */
    struct as_tracked_device *accounts; /* for each device */
    int32_t *device_of_group;
    struct as_tracked_group *groups;
    struct as_tracked_tensor *tensors;
    struct as_replica *replicas;
    int32_t nreplicas, turn; /* the second counts the nodes that have run */
    struct as_mem_arena pool;
};

/* `budgets` has one for each device. Free it after a failure too. */
bool as_tracker_create(struct as_memory_tracker *ledger, const struct as_place_problem *placing,
                      const struct as_nodes *nodes, const int64_t *budgets, bool reserves,
                      struct as_error *err);
void as_tracker_free(struct as_memory_tracker *ledger);

/* Of a node's group, or AS_UNBOUND. */
static inline int32_t as_tracker_device(const struct as_memory_tracker *ledger, int32_t node)
{
    return ledger->device_of_group[ledger->nodes->groups.of[node]];
}

/* NULL unless a node that ran on the device has read the tensor from another. */
struct as_replica *as_tracker_find_copy(const struct as_memory_tracker *ledger, int32_t tensor,
                                     int32_t device);

/* The memory for the copies that a node would need on a device. */
int64_t as_tracker_incoming(const struct as_memory_tracker *ledger, int32_t node, int32_t device);

/* The bytes that the device lacks to run the node now; 0 or less if it fits. */
int64_t as_tracker_shortfall(const struct as_memory_tracker *ledger, int32_t node, int32_t device,
                            int64_t incoming);

/* Whether it fits or not. The replicas that this makes have an arrival of 0. */
void as_tracker_run(struct as_memory_tracker *ledger, int32_t node, int32_t device);

#endif
