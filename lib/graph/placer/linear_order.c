#include "graph/placer/linear_order.h"

enum { UNSEEN = -2, ON_PATH = -1 };

/* A depth-first walk against the edges, which places a group after all that it reads from. */
struct lining {
    const struct as_graph *graph;
    int32_t *start, *sources; /* for each group: the groups that it reads from */
    bool *is_read;
    int32_t *place_of, placed;
    int32_t *path, *taken; /* the groups on the way, and how many sources each has had */
};

static bool link_groups(struct lining *l, struct as_mem_arena *pool, struct as_error *err)
{
    const struct as_graph *g = l->graph;
    const struct as_groups *groups = &g->groups;
    int32_t count = 0;
    if (!AS_ARENA_NEW(pool, l->start, groups->count + 1, err) ||
        !AS_ARENA_NEW(pool, l->sources, g->nedges, err) ||
        !AS_ARENA_NEW(pool, l->is_read, groups->count, err) ||
        !AS_ARENA_NEW(pool, l->place_of, groups->count, err) ||
        !AS_ARENA_NEW(pool, l->path, groups->count, err) ||
        !AS_ARENA_NEW(pool, l->taken, groups->count, err))
        return false;
    for (int32_t group = 0; group < groups->count; l->start[++group] = count)
        AS_EACH_MEMBER (m, groups, group)
            AS_EACH_IN (i, g, groups->members[m]) {
                const int32_t source = groups->of[g->edges[g->in_edges[i]].from];
                if (source != group)
                    l->is_read[l->sources[count++] = source] = true;
            }
    return true;
}

static bool is_leaf(const struct lining *l, int32_t group)
{
    return l->start[group] == l->start[group + 1];
}

/* A group's sources are gone through twice, and those that read nothing wait for the second time.
 */
static void place_from(struct lining *l, int32_t root, bool last_first)
{
    if (l->place_of[root] != UNSEEN)
        return;
    l->place_of[l->path[0] = root] = ON_PATH;
    l->taken[0] = 0;
    for (int32_t depth = 0; depth >= 0;) {
        const int32_t group = l->path[depth], count = l->start[group + 1] - l->start[group];
        const int32_t turn = l->taken[depth]++;
        if (turn == 2 * count) {
            l->place_of[group] = l->placed++;
            depth--;
            continue;
        }
        const int32_t source =
            l->sources[l->start[group] + (last_first ? count - 1 - turn % count : turn % count)];
        if (l->place_of[source] == UNSEEN && (turn >= count || !is_leaf(l, source))) {
            l->place_of[l->path[++depth] = source] = ON_PATH;
            l->taken[depth] = 0;
        }
    }
}

static void line_up(struct lining *l, enum as_linear_order_kind rule)
{
    const struct as_graph *g = l->graph;
    const bool by_branch = rule == AS_LINEAR_DEPTH_FIRST || rule == AS_LINEAR_LAST_BRANCH_FIRST;
    l->placed = 0;
    for (int32_t group = 0; group < g->groups.count; group++)
        l->place_of[group] = UNSEEN;
    for (int32_t i = 0; i < g->nops; i++) {
        const int32_t group = g->groups.of[rule == AS_LINEAR_BREADTH_FIRST ? g->order[i] : i];
        if (!l->is_read[group] || !(by_branch || is_leaf(l, group)))
            place_from(l, group, rule == AS_LINEAR_LAST_BRANCH_FIRST);
    }
    /* A cycle of groups may lead to no sink. */
    for (int32_t group = 0; group < g->groups.count; group++)
        place_from(l, group, rule == AS_LINEAR_LAST_BRANCH_FIRST);
}

static bool create(const struct as_graph *whole, const struct as_graph *forward,
                   struct as_groups *lineups, struct as_mem_arena *pool, struct as_mem_arena *scratch,
                   struct as_error *err)
{
    struct lining l = {forward};
    int32_t *places;
    if (!link_groups(&l, scratch, err) || !AS_ARENA_NEW(scratch, places, forward->nops, err))
        return false;
    for (enum as_linear_order_kind rule = 0; rule < AS_LINEAR_ORDERS; rule++) {
        struct as_groups *lineup = &lineups[rule];
        *lineup = (struct as_groups){forward->groups.count};
        if (!AS_ARENA_NEW(pool, lineup->of, whole->nops, err))
            return false;
        line_up(&l, rule);
        for (int32_t v = 0; v < forward->nops; v++)
            (forward == whole ? lineup->of : places)[v] = l.place_of[forward->groups.of[v]];
        if (forward != whole)
            as_graph_place_backward(whole, places, lineup->of);
        if (!as_groups_list_members(lineup, whole->nops, pool, err))
            return false;
    }
    return true;
}

bool as_linear_orders_create(const struct as_graph *graph, struct as_groups lineups[AS_LINEAR_ORDERS],
                       struct as_mem_arena *pool, struct as_error *err)
{
    struct as_graph forward = {0};
    struct as_mem_arena scratch = {0};
    int32_t nbackward = 0;
    for (int32_t v = 0; v < graph->nops; v++)
        nbackward += graph->ops[v].is_backward;
    const bool has_both = nbackward > 0 && nbackward < graph->nops;
    bool ok = (!has_both || as_graph_forward(graph, &forward, err)) &&
              create(graph, has_both ? &forward : graph, lineups, pool, &scratch, err);
    as_graph_free(&forward);
    as_mem_arena_clear(&scratch);
    return ok;
}

/* Forbids every cut between a later place and an earlier one. `bans` holds differences. */
static void require_order(int32_t *bans, int32_t earlier, int32_t later)
{
    if (earlier > later) {
        bans[later + 1]++;
        bans[earlier + 1]--;
    }
}

/* An op with no edge at all, such as an unused weight, is no part of the program's order. */
static void follow_program(const struct as_graph *g, const struct as_groups *lineup,
                           const bool *may_begin, int32_t *bans)
{
    int32_t reached = 0;
    for (int32_t v = 0; v < g->nops; v++) {
        const int32_t place = lineup->of[v];
        if (g->ops[v].is_backward || as_out_degree(g, v) + as_in_degree(g, v) == 0)
            continue;
        require_order(bans, reached, place);
        require_order(bans, may_begin[v] ? place - 1 : place, reached);
        reached = AS_MAX(reached, place);
    }
    require_order(bans, lineup->count - 1, reached);
}

bool as_linear_order_for_stages(const struct as_graph *g, const struct as_groups *lineup,
                          const bool *may_begin, struct as_groups *merged, struct as_mem_arena *pool,
                          struct as_error *err)
{
    int32_t *bans, *merged_place;
    *merged = (struct as_groups){0};
    if (!AS_ARENA_NEW(pool, bans, lineup->count + 1, err) ||
        !AS_ARENA_NEW(pool, merged_place, lineup->count, err) ||
        !AS_ARENA_NEW(pool, merged->of, g->nops, err))
        return false;
    for (const struct as_edge *edge = g->edges; edge < g->edges + g->nedges; edge++)
        if (as_edge_is_forward(g, edge))
            require_order(bans, lineup->of[edge->from], lineup->of[edge->to]);
    if (may_begin)
        follow_program(g, lineup, may_begin, bans);
    for (int32_t place = 0, banned = 0; place < lineup->count; place++) {
        merged->count += (banned += bans[place]) == 0;
        merged_place[place] = merged->count - 1;
    }
    for (int32_t v = 0; v < g->nops; v++)
        merged->of[v] = merged_place[lineup->of[v]];
    return as_groups_list_members(merged, g->nops, pool, err);
}
