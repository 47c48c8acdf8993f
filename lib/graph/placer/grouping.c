#include "graph/placer/grouping.h"

const char *const as_grouper_names[] = {"tf", "coplace", NULL};

struct as_group_memory as_group_min_memory(const struct as_graph *graph, const struct as_groups *groups,
                                 int32_t group)
{
    struct as_group_memory demand = {0};
    AS_EACH_MEMBER (m, groups, group) {
        const struct as_op *op = &graph->ops[groups->members[m]];
        demand.persistent += op->persistent;
        demand.running = AS_MAX(demand.running, op->temp + op->held);
    }
    return demand;
}

bool as_coplace(const struct as_graph *g, int64_t bound, struct as_groups *groups,
                struct as_mem_arena *pool, struct as_error *err)
{
    int32_t *sets = as_sets_create(g->nops, &g->groups, pool, err);
    struct as_group_memory *demands; /* at each set's root */
    if (!sets || !AS_ARENA_NEW(pool, demands, g->nops, err))
        return false;
    for (int32_t group = 0; group < g->groups.count; group++)
        demands[g->groups.members[g->groups.start[group]]] = as_group_min_memory(g, &g->groups, group);
    for (int32_t rank = 0; rank < g->nops; rank++) {
        const int32_t v = g->order[rank];
        if (as_out_degree(g, v) != 1)
            continue;
        const int32_t a = as_sets_find(sets, v),
                      b = as_sets_find(sets, g->edges[g->out_start[v]].to);
        const struct as_group_memory both = {demands[a].persistent + demands[b].persistent,
                                       AS_MAX(demands[a].running, demands[b].running)};
        if (a != b && both.persistent + both.running <= bound)
            demands[as_sets_join(sets, a, b)] = both;
    }
    return as_groups_from_sets(groups, sets, g->nops, pool, err);
}

bool as_grouper_run(const struct as_place_problem *placing, enum as_grouper grouper,
                    struct as_groups *groups, struct as_mem_arena *pool, struct as_error *err)
{
    *groups = placing->graph->groups;
    if (grouper == AS_GROUPER_TF)
        return true;
    if (!as_coplace(placing->graph, as_largest_limit(placing->devices), groups, pool, err))
        return false;
    if (groups->count < AS_MIN(placing->devices->count, placing->graph->groups.count))
        as_warn(placing->observer,
                  "coplace joins a chain into one group, and leaves only %d for %d devices",
                  groups->count, placing->devices->count);
    return true;
}
