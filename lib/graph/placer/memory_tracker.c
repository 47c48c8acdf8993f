#include "graph/placer/memory_tracker.h"

enum { NO_REPLICA = -1 };

struct as_tracked_group {
    int64_t persistent;
    int64_t reserve, full_reserve;
    int32_t unrun;
};

struct as_tracked_tensor {
    int32_t unread, first_replica;
    int32_t turn; /* in which it was made */
};

static struct as_tracked_group survey(const struct as_memory_tracker *l, int32_t group)
{
    const struct as_groups *groups = &l->nodes->groups;
    int64_t persistent = 0, temp = 0, held = 0;
    AS_EACH_MEMBER (m, groups, group) {
        const struct as_op *node = &l->nodes->graph->ops[groups->members[m]];
        persistent += node->persistent;
        temp = AS_MAX(temp, node->temp);
        held = AS_MAX(held, node->held);
    }
    const int64_t reserve = l->reserves ? temp + held : 0;
    return (struct as_tracked_group){persistent, reserve, reserve, as_group_size(groups, group)};
}

bool as_tracker_create(struct as_memory_tracker *l, const struct as_place_problem *placing,
                      const struct as_nodes *nodes, const int64_t *budgets, bool reserves,
                      struct as_error *err)
{
    const struct as_graph *g = nodes->graph;
    *l = (struct as_memory_tracker){nodes, placing->devices, placing->simulator == AS_SIMULATOR_CLOCK,
                            reserves};
    if (!AS_ARENA_NEW(&l->pool, l->accounts, l->devices->count, err) ||
        !AS_ARENA_NEW(&l->pool, l->device_of_group, nodes->groups.count, err) ||
        !AS_ARENA_NEW(&l->pool, l->groups, nodes->groups.count, err) ||
        !AS_ARENA_NEW(&l->pool, l->tensors, g->noutputs, err) ||
        !AS_ARENA_NEW(&l->pool, l->replicas, g->ncarried, err))
        return false;
    for (int32_t d = 0; d < l->devices->count; d++)
        l->accounts[d].budget = budgets[d];
    for (int32_t group = 0; group < nodes->groups.count; group++) {
        l->device_of_group[group] = AS_UNBOUND;
        l->groups[group] = survey(l, group);
    }
    for (int32_t t = 0; t < g->noutputs; t++)
        l->tensors[t].first_replica = NO_REPLICA;
    for (int32_t c = 0; c < g->ncarried; c++)
        l->tensors[g->carried[c]].unread++;
    return true;
}

void as_tracker_free(struct as_memory_tracker *ledger)
{
    as_mem_arena_clear(&ledger->pool);
}

struct as_replica *as_tracker_find_copy(const struct as_memory_tracker *l, int32_t tensor, int32_t device)
{
    int32_t at = l->tensors[tensor].first_replica;
    while (at != NO_REPLICA && l->replicas[at].device != device)
        at = l->replicas[at].next;
    return at == NO_REPLICA ? NULL : &l->replicas[at];
}

static int64_t copy_bytes(const struct as_memory_tracker *l, int32_t tensor)
{
    const struct as_output *output = &l->nodes->graph->outputs[tensor];
    return l->by_clock && !output->is_signal ? output->bytes : 0;
}

static bool is_missing(const struct as_memory_tracker *l, int32_t tensor, int32_t device)
{
    return as_tracker_device(l, l->nodes->graph->outputs[tensor].op) != device &&
           !as_tracker_find_copy(l, tensor, device);
}

int64_t as_tracker_incoming(const struct as_memory_tracker *l, int32_t node, int32_t device)
{
    const struct as_graph *g = l->nodes->graph;
    int64_t bytes = 0;
    if (!l->by_clock || !l->devices->limits)
        return 0;
    AS_EACH_IN (i, g, node)
        AS_EACH_CARRIED (c, &g->edges[g->in_edges[i]])
            if (is_missing(l, g->carried[c], device))
                bytes += copy_bytes(l, g->carried[c]);
    return bytes;
}

/* What the device would hold. A node of a bound group adds nothing to the past. */
static int64_t level(const struct as_memory_tracker *l, int32_t node, int32_t device, int64_t incoming)
{
    const struct as_op *op = &l->nodes->graph->ops[node];
    const struct as_tracked_group *group = &l->groups[l->nodes->groups.of[node]];
    const struct as_tracked_device *a = &l->accounts[device];
    const int64_t now =
        a->live + a->reserved + incoming + AS_MAX(op->temp + op->held, group->reserve);
    if (as_tracker_device(l, node) != AS_UNBOUND)
        return a->persistent + now - group->reserve;
    return a->persistent + group->persistent + AS_MAX(now, l->by_clock ? a->peak : 0);
}

int64_t as_tracker_shortfall(const struct as_memory_tracker *l, int32_t node, int32_t device,
                            int64_t incoming)
{
    return level(l, node, device, incoming) - (as_tracker_device(l, node) == AS_UNBOUND
                                                   ? l->accounts[device].budget
                                                   : as_device_limit(l->devices, device));
}

static void bind_group(struct as_memory_tracker *l, int32_t node, int32_t device)
{
    const int32_t group = l->nodes->groups.of[node];
    const int64_t asked = level(l, node, device, as_tracker_incoming(l, node, device));
    struct as_tracked_device *a = &l->accounts[device];
    a->admitted = AS_MAX(a->admitted, asked);
    a->persistent += l->groups[group].persistent;
    a->reserved += l->groups[group].reserve;
    l->device_of_group[group] = device;
}

/* A node takes memory from its group's reserve first, and gives it back there. */
static void charge(struct as_memory_tracker *l, int32_t node, int64_t bytes)
{
    struct as_tracked_group *group = &l->groups[l->nodes->groups.of[node]];
    struct as_tracked_device *a = &l->accounts[as_tracker_device(l, node)];
    const int64_t left = AS_MAX(group->reserve - bytes, 0);
    const int64_t reserve = AS_MIN(left, group->unrun > 0 ? group->full_reserve : 0);
    a->reserved += reserve - group->reserve;
    group->reserve = reserve;
    a->live += bytes;
    if (a->live > a->peak) {
        a->peak = a->live;
        a->peak_turn = l->turn;
    }
}

/* A tensor is sent as soon as it exists, so its copy was there at any peak since. */
static void receive(struct as_memory_tracker *l, int32_t tensor, int32_t device)
{
    struct as_tracked_tensor *t = &l->tensors[tensor];
    struct as_tracked_device *a = &l->accounts[device];
    l->replicas[l->nreplicas] = (struct as_replica){device, t->first_replica};
    t->first_replica = l->nreplicas++;
    a->live += copy_bytes(l, tensor);
    if (t->turn < a->peak_turn)
        a->peak += copy_bytes(l, tensor);
}

static void release(struct as_memory_tracker *l, int32_t tensor)
{
    const struct as_output *output = &l->nodes->graph->outputs[tensor];
    charge(l, output->op, -output->held);
    for (int32_t at = l->tensors[tensor].first_replica; at != NO_REPLICA; at = l->replicas[at].next)
        l->accounts[l->replicas[at].device].live -= copy_bytes(l, tensor);
}

void as_tracker_run(struct as_memory_tracker *l, int32_t node, int32_t device)
{
    const struct as_graph *g = l->nodes->graph;
    const struct as_op *op = &g->ops[node];
    if (as_tracker_device(l, node) == AS_UNBOUND)
        bind_group(l, node, device);
    AS_EACH_IN (i, g, node)
        AS_EACH_CARRIED (c, &g->edges[g->in_edges[i]])
            if (is_missing(l, g->carried[c], device))
                receive(l, g->carried[c], device);
    l->groups[l->nodes->groups.of[node]].unrun--;
    charge(l, node, op->temp + op->held);
    charge(l, node, -op->temp);
    AS_EACH_IN (i, g, node)
        AS_EACH_CARRIED (c, &g->edges[g->in_edges[i]])
            if (--l->tensors[g->carried[c]].unread == 0)
                release(l, g->carried[c]);
    for (int32_t t = op->first_output; t < op->first_output + op->noutputs; t++) {
        l->tensors[t].turn = l->turn;
        if (l->tensors[t].unread == 0 && as_out_degree(g, node) > 0)
            release(l, t);
    }
    l->turn++;
}
