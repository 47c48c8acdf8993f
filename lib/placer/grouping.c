#include "placer/grouping.h"

const char *const as_grouper_names[] = {"tf", "coplace", NULL};

struct as_demand as_group_demand(const struct as_graph *graph, const struct as_groups *groups,
                                 int32_t group)
{
    struct as_demand demand = {0};
    AS_EACH_MEMBER (m, groups, group) {
        const struct as_op *op = &graph->ops[groups->members[m]];
        demand.persistent += op->persistent;
        demand.running = AS_MAX(demand.running, op->temp + op->held);
    }
    return demand;
}

bool as_coplace(const struct as_graph *g, int64_t bound, struct as_groups *groups,
                struct as_pool *pool, struct as_error *err)
{
    int32_t *sets = as_sets_create(g->nops, &g->groups, pool, err);
    struct as_demand *demands; /* at each set's root */
    if (!sets || !AS_POOL_NEW(pool, demands, g->nops, err))
        return false;
    for (int32_t group = 0; group < g->groups.count; group++)
        demands[g->groups.members[g->groups.start[group]]] = as_group_demand(g, &g->groups, group);
    for (int32_t rank = 0; rank < g->nops; rank++) {
        const int32_t v = g->order[rank];
        if (as_successors(g, v) != 1)
            continue;
        const int32_t a = as_sets_find(sets, v),
                      b = as_sets_find(sets, g->edges[g->out_start[v]].to);
        const struct as_demand both = {demands[a].persistent + demands[b].persistent,
                                       AS_MAX(demands[a].running, demands[b].running)};
        if (a != b && both.persistent + both.running <= bound)
            demands[as_sets_join(sets, a, b)] = both;
    }
    return as_groups_from_sets(groups, sets, g->nops, pool, err);
}

bool as_grouper_run(const struct as_placing *placing, enum as_grouper grouper,
                    struct as_groups *groups, struct as_pool *pool, struct as_error *err)
{
    *groups = placing->graph->groups;
    if (grouper == AS_GROUPER_TF)
        return true;
    if (!as_coplace(placing->graph, as_largest_limit(placing->devices), groups, pool, err))
        return false;
    if (groups->count < AS_MIN(placing->devices->count, placing->graph->groups.count))
        as_notice(placing->observer,
                  "coplace joins a chain into one group, and leaves only %d for %d devices",
                  groups->count, placing->devices->count);
    return true;
}

/* The least that an op's inputs take on its device under the clock, as copies or where they were
 * made, beside its own group's persistent bytes. */
static int64_t least_for_inputs(const struct as_graph *g, int32_t v)
{
    int64_t total = 0;
    AS_EACH_IN (i, g, v) {
        const struct as_edge *edge = &g->edges[g->in_edges[i]];
        int64_t copied = 0, made = 0;
        AS_EACH_CARRIED (c, edge) {
            const struct as_output *output = &g->outputs[g->carried[c]];
            copied += output->is_signal ? 0 : output->bytes;
            made += output->held;
        }
        total += g->groups.of[edge->from] == g->groups.of[v]
                     ? made
                     : AS_MIN(copied, made + g->ops[edge->from].persistent);
    }
    return total;
}

static bool check_group(const struct as_placing *placing, int32_t group, int64_t persistent,
                        int64_t largest, struct as_error *err)
{
    const struct as_graph *g = placing->graph;
    AS_EACH_MEMBER (m, &g->groups, group) {
        const int32_t v = g->groups.members[m];
        const int64_t running = g->ops[v].temp + g->ops[v].held;
        const int64_t least = placing->simulator == AS_SIMULATOR_CLOCK
                                  ? persistent + running + least_for_inputs(g, v)
                                  : AS_MAX(persistent, g->ops[v].persistent + running);
        if (least > largest)
            return as_fail(err, AS_NO_FIT, "op %s%s needs %s, which is %s more than any device has",
                           g->ops[v].name,
                           as_group_size(&g->groups, group) > 1 ? ", with its group," : "",
                           as_bytes((double)least).text, as_bytes((double)(least - largest)).text);
    }
    return true;
}

bool as_check_room(const struct as_placing *placing, struct as_error *err)
{
    const struct as_graph *g = placing->graph;
    const int64_t largest = as_largest_limit(placing->devices);
    int64_t total = 0, capacity = 0;
    for (int32_t group = 0; group < g->groups.count; group++) {
        const int64_t persistent = as_group_demand(g, &g->groups, group).persistent;
        if (!check_group(placing, group, persistent, largest, err))
            return false;
        total += persistent;
    }
    for (int32_t d = 0; d < placing->devices->count && capacity < total; d++)
        capacity += as_device_limit(placing->devices, d);
    return capacity >= total ||
           as_fail(err, AS_NO_FIT,
                   "the ops keep %s for the whole step, which is %s more than all the devices have",
                   as_bytes((double)total).text, as_bytes((double)(total - capacity)).text);
}
