/* Fuses whole groups, by Kahn's algorithm over groups. A group that waits for no other is fused
 * whole. When all are waiting, the group of the earliest op splits off the part that can run. Parts
 * are taken in topological order, so they form no cycle. */
#include "graph/placer/nodes.h"

struct group_progress {
    int32_t waiting;     /* edges from other groups' ops that are not yet taken */
    int32_t first_ready; /* the head of a list of its ready ops */
};

struct group_fusion {
    const struct as_graph *graph;
    const int32_t *group_of;
    struct group_progress *groups;
    int32_t *waiting, *next_ready;  /* for each op; `waiting` is -1 once it is taken */
    int32_t *unblocked, nunblocked; /* a stack of groups that wait for no other */
};

static void make_ready(struct group_fusion *s, int32_t op)
{
    struct group_progress *group = &s->groups[s->group_of[op]];
    s->next_ready[op] = group->first_ready;
    group->first_ready = op;
}

static void fuse_ready_ops(struct group_fusion *s, int32_t group, int32_t *sets)
{
    const struct as_graph *g = s->graph;
    int32_t *ready = &s->groups[group].first_ready;
    for (const int32_t first = *ready; *ready != AS_NO_OP;) {
        const int32_t v = *ready;
        *ready = s->next_ready[v];
        s->waiting[v] = -1;
        as_sets_join(sets, first, v);
        AS_EACH_OUT (e, g, v) {
            const int32_t to = g->edges[e].to, other = s->group_of[to];
            if (--s->waiting[to] == 0)
                make_ready(s, to);
            if (other != group && --s->groups[other].waiting == 0)
                s->unblocked[s->nunblocked++] = other;
        }
    }
}

static void fuse_all(struct group_fusion *s, int32_t ngroups, int32_t *sets)
{
    const struct as_graph *g = s->graph;
    for (const struct as_edge *edge = g->edges; edge < g->edges + g->nedges; edge++)
        s->groups[s->group_of[edge->to]].waiting +=
            s->group_of[edge->from] != s->group_of[edge->to];
    for (int32_t group = 0; group < ngroups; group++) {
        s->groups[group].first_ready = AS_NO_OP;
        if (s->groups[group].waiting == 0)
            s->unblocked[s->nunblocked++] = group;
    }
    for (int32_t v = 0; v < g->nops; v++)
        if ((s->waiting[v] = as_in_degree(g, v)) == 0)
            make_ready(s, v);
    for (int32_t rank = 0; rank < g->nops; rank++) {
        while (s->nunblocked > 0)
            fuse_ready_ops(s, s->unblocked[--s->nunblocked], sets);
        if (s->waiting[g->order[rank]] == 0)
            fuse_ready_ops(s, s->group_of[g->order[rank]], sets);
    }
}

bool as_fuse_groups(const struct as_graph *graph, const struct as_groups *groups, int32_t *sets,
                    struct as_error *err)
{
    struct as_mem_arena arena = {0};
    struct group_fusion s = {.graph = graph, .group_of = groups->of};
    const bool ok = AS_ARENA_NEW(&arena, s.groups, groups->count, err) &&
                    AS_ARENA_NEW(&arena, s.unblocked, groups->count, err) &&
                    AS_ARENA_NEW(&arena, s.waiting, graph->nops, err) &&
                    AS_ARENA_NEW(&arena, s.next_ready, graph->nops, err);
    if (ok)
        fuse_all(&s, groups->count, sets);
    as_mem_arena_clear(&arena);
    return ok;
}
