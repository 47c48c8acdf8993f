/* Merges colocation groups along chains of ops, within a memory bound. */
#include "graph/placer/grouping.h"

const char *const as_grouper_names[] = {"tf", "coplace", NULL};

struct as_group_memory as_group_min_memory(const struct as_graph *graph,
                                           const struct as_groups *groups, int32_t group)
{
    struct as_group_memory memory = {0};
    AS_EACH_MEMBER (m, groups, group) {
        const struct as_op *op = &graph->ops[groups->members[m]];
        memory.persistent += op->persistent;
        memory.running = AS_MAX(memory.running, op->temp + op->output_bytes);
    }
    return memory;
}

bool as_coplace(const struct as_graph *g, int64_t bound, struct as_groups *groups,
                struct as_mem_arena *arena, struct as_error *err)
{
    int32_t *sets = as_sets_create(g->nops, &g->groups, arena, err);
    struct as_group_memory *set_memory; /* at each set's root */
    if (!sets || !AS_ARENA_NEW(arena, set_memory, g->nops, err))
        return false;
    for (int32_t group = 0; group < g->groups.count; group++)
        set_memory[as_group_first_op(&g->groups, group)] =
            as_group_min_memory(g, &g->groups, group);
    for (int32_t rank = 0; rank < g->nops; rank++) {
        const int32_t v = g->order[rank];
        if (as_out_degree(g, v) != 1)
            continue;
        const int32_t a = as_sets_find(sets, v),
                      b = as_sets_find(sets, g->edges[g->out_start[v]].to);
        const struct as_group_memory merged = {
            .persistent = set_memory[a].persistent + set_memory[b].persistent,
            .running = AS_MAX(set_memory[a].running, set_memory[b].running)};
        if (a != b && merged.persistent + merged.running <= bound)
            set_memory[as_sets_join(sets, a, b)] = merged;
    }
    return as_groups_from_sets(groups, sets, g->nops, arena, err);
}

bool as_grouper_run(const struct as_place_problem *problem, enum as_grouper grouper,
                    struct as_groups *groups, struct as_mem_arena *arena, struct as_error *err)
{
    *groups = problem->graph->groups;
    if (grouper == AS_GROUPER_TF)
        return true;
    if (!as_coplace(problem->graph, as_largest_limit(problem->devices), groups, arena, err))
        return false;
    if (groups->count < AS_MIN(problem->devices->count, problem->graph->groups.count))
        as_warn(problem->observer,
                "coplace joins a chain into one group, and leaves only %d for %d devices",
                groups->count, problem->devices->count);
    return true;
}
