#include "placer/room.h"

#include "placer/grouping.h"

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

/* Under Baechi's rules an op may run before the others' persistent bytes are counted. */
static int64_t least_bytes(const struct as_placing *placing, int32_t group)
{
    const struct as_graph *g = placing->graph;
    struct as_demand demand = as_group_demand(g, &g->groups, group);
    if (placing->simulator == AS_SIMULATOR_BAECHI)
        return AS_MAX(demand.persistent, demand.running);
    AS_EACH_MEMBER (m, &g->groups, group) {
        const int32_t v = g->groups.members[m];
        demand.running =
            AS_MAX(demand.running, g->ops[v].temp + g->ops[v].held + least_for_inputs(g, v));
    }
    return demand.persistent + demand.running;
}

static bool check_group(const struct as_placing *placing, int32_t group, int64_t limit,
                        struct as_error *err)
{
    const struct as_graph *g = placing->graph;
    const int64_t least = least_bytes(placing, group);
    const int32_t size = as_group_size(&g->groups, group);
    struct as_text names = {0};
    if (least <= limit)
        return true;
    as_graph_name_ops(g, g->groups.members + g->groups.start[group], (size_t)size, &names);
    as_error_set(err, AS_NO_FIT,
                 "%s %s needs at least %s, which is %s over the largest device's %s",
                 size > 1 ? "the colocation group of" : "op", as_text_string(&names),
                 as_bytes((double)least).text, as_bytes((double)(least - limit)).text,
                 as_bytes((double)limit).text);
    as_text_free(&names);
    return false;
}

bool as_check_room(const struct as_placing *placing, struct as_error *err)
{
    const struct as_graph *g = placing->graph;
    const int32_t ndevices = placing->devices->count;
    double needed = 0, room = 0;
    if (!placing->devices->limits)
        return true;
    const int64_t limit = as_largest_limit(placing->devices);
    for (int32_t group = 0; group < g->groups.count; group++)
        if (!check_group(placing, group, limit, err))
            return false;
    for (int32_t v = 0; v < g->nops; v++)
        needed += (double)g->ops[v].persistent;
    for (int32_t d = 0; d < ndevices; d++)
        room += (double)as_device_limit(placing->devices, d);
    return needed <= room ||
           as_fail(
               err, AS_NO_FIT,
               "the ops' persistent bytes alone are %s, which is %s over the %s of %d device%s; "
               "raise --ndevices or --max-memory",
               as_bytes(needed).text, as_bytes(needed - room).text, as_bytes(room).text, ndevices,
               AS_PLURAL(ndevices));
}
