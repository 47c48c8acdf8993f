/* Kahn's algorithm over groups. A group that waits for no other is taken whole. When all wait, the
 * group of the earliest op gives up the piece that can run. The order in which the pieces are taken
 * is topological, so they form no cycle. */
#include "graph/placer/nodes.h"

struct progress {
    int32_t awaited;     /* edges from ops of other groups that have yet to be taken */
    int32_t first_ready; /* a list of its ops that wait for nothing */
};

struct sweep {
    const struct as_graph *graph;
    const int32_t *group_of;
    struct progress *groups;
    int32_t *waiting, *next_ready; /* for each op; `waiting` is -1 once it is taken */
    int32_t *clear, nclear;        /* a stack of groups that await nothing */
};

static void make_ready(struct sweep *s, int32_t op)
{
    struct progress *group = &s->groups[s->group_of[op]];
    s->next_ready[op] = group->first_ready;
    group->first_ready = op;
}

static void take_piece(struct sweep *s, int32_t group, int32_t *sets)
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
            if (other != group && --s->groups[other].awaited == 0)
                s->clear[s->nclear++] = other;
        }
    }
}

static void sweep(struct sweep *s, int32_t ngroups, int32_t *sets)
{
    const struct as_graph *g = s->graph;
    for (const struct as_edge *edge = g->edges; edge < g->edges + g->nedges; edge++)
        s->groups[s->group_of[edge->to]].awaited +=
            s->group_of[edge->from] != s->group_of[edge->to];
    for (int32_t group = 0; group < ngroups; group++) {
        s->groups[group].first_ready = AS_NO_OP;
        if (s->groups[group].awaited == 0)
            s->clear[s->nclear++] = group;
    }
    for (int32_t v = 0; v < g->nops; v++)
        if ((s->waiting[v] = as_in_degree(g, v)) == 0)
            make_ready(s, v);
    for (int32_t rank = 0; rank < g->nops; rank++) {
        while (s->nclear > 0)
            take_piece(s, s->clear[--s->nclear], sets);
        if (s->waiting[g->order[rank]] == 0)
            take_piece(s, s->group_of[g->order[rank]], sets);
    }
}

bool as_fuse_groups(const struct as_graph *graph, const struct as_groups *groups, int32_t *sets,
                    struct as_error *err)
{
    struct as_mem_arena pool = {0};
    struct sweep s = {graph, groups->of};
    const bool ok = AS_ARENA_NEW(&pool, s.groups, groups->count, err) &&
                    AS_ARENA_NEW(&pool, s.clear, groups->count, err) &&
                    AS_ARENA_NEW(&pool, s.waiting, graph->nops, err) &&
                    AS_ARENA_NEW(&pool, s.next_ready, graph->nops, err);
    if (ok)
        sweep(&s, groups->count, sets);
    as_mem_arena_clear(&pool);
    return ok;
}
