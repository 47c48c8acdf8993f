/* m-TOPO: fills the devices one after another, taking the nodes in topological order. */
#include "graph/placer/methods.h"

/* Baechi tests whether a group fits with one size, and then accounts for it with another. */
struct topo_group_size {
    int64_t tested, charged;
};

/* A device takes groups while its total stays below `bytes`. */
struct topo_quota {
    double bytes;
    bool tests_full_size;
};

static int64_t node_bytes(const struct as_op *node)
{
    return node->temp + node->persistent + node->output_bytes;
}

static struct topo_group_size group_size(const struct as_nodes *nodes, int32_t group)
{
    int64_t temp = 0, persistent = 0, charged = 0;
    AS_EACH_MEMBER (m, &nodes->groups, group) {
        const struct as_op *node = &nodes->graph->ops[nodes->groups.members[m]];
        temp = AS_MAX(temp, node->temp);
        persistent += node->persistent;
        charged += node_bytes(node);
    }
    return (struct topo_group_size){.tested = temp + persistent, .charged = charged};
}

static bool admits(struct topo_quota quota, int64_t used, struct topo_group_size size)
{
    return (double)(used + (quota.tests_full_size ? size.charged : size.tested)) < quota.bytes;
}

static bool is_first_of_group(const struct as_nodes *nodes, const int32_t *first_of, int32_t node)
{
    return first_of[nodes->groups.of[node]] == node;
}

/* Whether the quota would fit all groups on the devices, ignoring memory limits. */
static bool suffices(struct topo_quota quota, const struct as_nodes *nodes, const int32_t *first_of,
                     int32_t ndevices)
{
    int64_t used = 0;
    for (int32_t rank = 0; rank < nodes->graph->nops; rank++) {
        const int32_t node = nodes->graph->order[rank];
        if (!is_first_of_group(nodes, first_of, node))
            continue;
        const struct topo_group_size size = group_size(nodes, nodes->groups.of[node]);
        for (; !admits(quota, used, size); used = 0)
            if (--ndevices == 0)
                return false;
        used += size.charged;
    }
    return true;
}

/* Baechi's quota is an even share plus the largest node. If that runs out of devices, the fallback
 * adds the largest group instead. That always suffices, because a device is then closed only once
 * it has more than its share. */
static struct topo_quota choose_quota(const struct as_nodes *nodes, const int32_t *first_of,
                                      int32_t ndevices, double share_factor)
{
    int64_t total = 0, largest_node = 0, largest_group = 0;
    for (int32_t node = 0; node < nodes->graph->nops; node++)
        largest_node = AS_MAX(largest_node, node_bytes(&nodes->graph->ops[node]));
    for (int32_t group = 0; group < nodes->groups.count; group++) {
        const int64_t charged = group_size(nodes, group).charged;
        total += charged;
        largest_group = AS_MAX(largest_group, charged);
    }
    const int64_t even = total / ndevices;
    const double share = isinf(share_factor) ? share_factor : share_factor * (double)even;
    const struct topo_quota original = {.bytes = share + (double)largest_node,
                                        .tests_full_size = false};
    return suffices(original, nodes, first_of, ndevices)
               ? original
               : (struct topo_quota){.bytes = share + (double)largest_group + 1,
                                     .tests_full_size = true};
}

bool as_m_topo(struct as_memory_tracker *tracker, double share_factor, struct as_error *err)
{
    const struct as_nodes *nodes = tracker->nodes;
    const struct as_graph *g = nodes->graph;
    const int32_t last = tracker->devices->count - 1;
    int32_t *first_of, d = 0;
    int64_t used = 0;
    if (!AS_ARENA_NEW(&tracker->arena, first_of, nodes->groups.count, err))
        return false;
    for (int32_t rank = g->nops; rank-- > 0;)
        first_of[nodes->groups.of[g->order[rank]]] = g->order[rank];
    const struct topo_quota quota = choose_quota(nodes, first_of, last + 1, share_factor);
    for (int32_t rank = 0; rank < g->nops; rank++) {
        const int32_t node = g->order[rank];
        if (!is_first_of_group(nodes, first_of, node)) {
            as_tracker_run(tracker, node, as_tracker_device(tracker, node));
            continue;
        }
        const struct topo_group_size size = group_size(nodes, nodes->groups.of[node]);
        for (; d < last; d++, used = 0)
            if (admits(quota, used, size) &&
                as_tracker_shortfall(tracker, node, d, as_tracker_incoming(tracker, node, d)) <= 0)
                break;
        used += size.charged;
        as_tracker_run(tracker, node, d);
    }
    return true;
}
