#include "graph/placer/feasibility.h"

#include "graph/placer/grouping.h"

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
static int64_t least_bytes(const struct as_place_problem *placing, int32_t group)
{
    const struct as_graph *g = placing->graph;
    struct as_group_memory demand = as_group_min_memory(g, &g->groups, group);
    if (placing->simulator == AS_SIMULATOR_BAECHI)
        return AS_MAX(demand.persistent, demand.running);
    AS_EACH_MEMBER (m, &g->groups, group) {
        const int32_t v = g->groups.members[m];
        demand.running =
            AS_MAX(demand.running, g->ops[v].temp + g->ops[v].held + least_for_inputs(g, v));
    }
    return demand.persistent + demand.running;
}

static bool check_groups(const struct as_place_problem *placing, struct as_error *err)
{
    const struct as_graph *g = placing->graph;
    const int64_t limit = as_largest_limit(placing->devices);
    int64_t most = 0;
    int32_t largest = 0, too_large = 0;
    for (int32_t group = 0; group < g->groups.count; group++) {
        const int64_t least = least_bytes(placing, group);
        too_large += least > limit;
        largest = least > most ? group : largest;
        most = AS_MAX(most, least);
    }
    if (too_large == 0)
        return true;

    const int32_t size = as_group_size(&g->groups, largest);
    struct as_strbuf words = {0};
    as_strbuf_puts(&words, size > 1 ? "the colocation group of " : "op ");
    as_graph_name_ops(g, g->groups.members + g->groups.start[largest], (size_t)size, &words);
    as_strbuf_printf(&words, " needs at least %s, which is %s over the largest device's %s",
                   as_bytes((double)most).text, as_bytes((double)(most - limit)).text,
                   as_bytes((double)limit).text);
    if (too_large > 1)
        as_strbuf_printf(&words, "; it is the largest of %d that fit no device", too_large);
    as_error_set(err, AS_NO_FIT, "%s", as_strbuf_cstr(&words));
    as_strbuf_free(&words);
    return false;
}

bool as_check_feasible(const struct as_place_problem *placing, struct as_error *err)
{
    const struct as_graph *g = placing->graph;
    const int32_t ndevices = placing->devices->count;
    double needed = 0, room = 0;
    if (!placing->devices->limits)
        return true;
    if (!check_groups(placing, err))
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
