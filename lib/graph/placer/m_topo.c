#include "graph/placer/methods.h"

/* Baechi lets a group in by one measure, and then charges it by another. */
struct toll {
    int64_t asked, charged;
};

/* A device takes groups while they stay below the cap. */
struct quota {
    double cap;
    bool asks_in_full;
};

static int64_t need(const struct as_op *node)
{
    return node->temp + node->persistent + node->held;
}

static struct toll toll_of(const struct as_nodes *nodes, int32_t group)
{
    int64_t temp = 0, persistent = 0, charged = 0;
    AS_EACH_MEMBER (m, &nodes->groups, group) {
        const struct as_op *node = &nodes->graph->ops[nodes->groups.members[m]];
        temp = AS_MAX(temp, node->temp);
        persistent += node->persistent;
        charged += need(node);
    }
    return (struct toll){temp + persistent, charged};
}

static bool admits(struct quota quota, int64_t used, struct toll toll)
{
    return (double)(used + (quota.asks_in_full ? toll.charged : toll.asked)) < quota.cap;
}

static bool opens_group(const struct as_nodes *nodes, const int32_t *first_of, int32_t node)
{
    return first_of[nodes->groups.of[node]] == node;
}

/* Whether the groups would find a device each, were there no limits. */
static bool suffices(struct quota quota, const struct as_nodes *nodes, const int32_t *first_of,
                     int32_t ndevices)
{
    int64_t used = 0;
    for (int32_t rank = 0; rank < nodes->graph->nops; rank++) {
        const int32_t node = nodes->graph->order[rank];
        if (!opens_group(nodes, first_of, node))
            continue;
        const struct toll toll = toll_of(nodes, nodes->groups.of[node]);
        for (; !admits(quota, used, toll); used = 0)
            if (--ndevices == 0)
                return false;
        used += toll.charged;
    }
    return true;
}

/* Baechi's, which leaves room for the largest node. Where that runs out of devices, one that
 * cannot: with room for the largest group, a device is left only once it has more than its share.
 */
static struct quota choose_quota(const struct as_nodes *nodes, const int32_t *first_of,
                                 int32_t ndevices, double stretch)
{
    int64_t total = 0, largest_node = 0, largest_group = 0;
    for (int32_t node = 0; node < nodes->graph->nops; node++)
        largest_node = AS_MAX(largest_node, need(&nodes->graph->ops[node]));
    for (int32_t group = 0; group < nodes->groups.count; group++) {
        const int64_t charged = toll_of(nodes, group).charged;
        total += charged;
        largest_group = AS_MAX(largest_group, charged);
    }
    const int64_t even = total / ndevices;
    const double share = isinf(stretch) ? stretch : stretch * (double)even;
    const struct quota original = {share + (double)largest_node, false};
    return suffices(original, nodes, first_of, ndevices)
               ? original
               : (struct quota){share + (double)largest_group + 1, true};
}

bool as_m_topo(struct as_memory_tracker *ledger, double stretch, struct as_error *err)
{
    const struct as_nodes *nodes = ledger->nodes;
    const struct as_graph *g = nodes->graph;
    const int32_t last = ledger->devices->count - 1;
    int32_t *first_of, d = 0;
    int64_t used = 0;
    if (!AS_ARENA_NEW(&ledger->pool, first_of, nodes->groups.count, err))
        return false;
    for (int32_t rank = g->nops; rank-- > 0;)
        first_of[nodes->groups.of[g->order[rank]]] = g->order[rank];
    const struct quota quota = choose_quota(nodes, first_of, last + 1, stretch);
    for (int32_t rank = 0; rank < g->nops; rank++) {
        const int32_t node = g->order[rank];
        if (!opens_group(nodes, first_of, node)) {
            as_tracker_run(ledger, node, as_tracker_device(ledger, node));
            continue;
        }
        const struct toll toll = toll_of(nodes, nodes->groups.of[node]);
        for (; d < last; d++, used = 0)
            if (admits(quota, used, toll) &&
                as_tracker_shortfall(ledger, node, d, as_tracker_incoming(ledger, node, d)) <= 0)
                break;
        used += toll.charged;
        as_tracker_run(ledger, node, d);
    }
    return true;
}
