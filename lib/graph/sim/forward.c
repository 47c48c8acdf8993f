/* Extracts the forward subgraph of a training graph, and extends its placement to the rest. */
#include "graph/sim/graph_builder.h"

bool as_graph_has_backward(const struct as_graph *graph)
{
    for (int32_t v = 0; v < graph->nops; v++)
        if (graph->ops[v].is_backward)
            return true;
    return false;
}

static void copy_connections(const struct as_graph *whole, const int32_t *copy_of,
                             struct as_graph_builder *builder)
{
    for (int32_t v = 0; v < whole->nops; v++) {
        const struct as_op *op = &whole->ops[v];
        if (op->is_backward)
            continue;
        if (op->tied_to != AS_NO_OP)
            as_graph_add_tie(builder, copy_of[v], copy_of[op->tied_to]);
        if (whole->labels[v])
            as_graph_add_label(builder, copy_of[v], whole->labels[v]);
        AS_EACH_OUT (e, whole, v) {
            const struct as_edge *edge = &whole->edges[e];
            AS_EACH_CARRIED (c, edge) {
                const int32_t output = whole->carried[c] - op->first_output;
                if (!whole->ops[edge->to].is_backward)
                    as_graph_add_edge(builder, copy_of[v], copy_of[edge->to],
                                      output < op->noutputs ? output : AS_CONTROL_EDGE);
            }
        }
    }
}

/* Groups are copied explicitly, since a placer may have widened them beyond their labels. */
static bool copy_groups(const struct as_graph *whole, const int32_t *copy_of,
                        struct as_graph *forward, struct as_mem_arena *scratch,
                        struct as_error *err)
{
    int32_t *sets = as_sets_create(forward->nops, NULL, scratch, err);
    for (int32_t group = 0; sets && group < whole->groups.count; group++) {
        int32_t first = AS_NO_OP;
        AS_EACH_MEMBER (m, &whole->groups, group) {
            const int32_t copy = copy_of[whole->groups.members[m]];
            if (copy != AS_NO_OP)
                first = as_sets_join(sets, copy, first == AS_NO_OP ? copy : first);
        }
    }
    return sets && as_groups_from_sets(&forward->groups, sets, forward->nops, &forward->arena, err);
}

bool as_graph_forward(const struct as_graph *whole, struct as_graph *forward, struct as_error *err)
{
    struct as_graph_builder builder = {0};
    struct as_mem_arena scratch = {0};
    int32_t *copy_of;
    int64_t *sizes;
    *forward = (struct as_graph){0};
    bool ok = AS_ARENA_NEW(&scratch, copy_of, whole->nops, err) &&
              AS_ARENA_NEW(&scratch, sizes, whole->noutputs, err);
    for (int32_t t = 0; ok && t < whole->noutputs; t++)
        sizes[t] = whole->outputs[t].bytes;
    for (int32_t v = 0; ok && v < whole->nops; v++) {
        const struct as_op *op = &whole->ops[v];
        copy_of[v] = op->is_backward ? AS_NO_OP
                                     : as_graph_add_op(&builder, *op, sizes + op->first_output,
                                                       (size_t)op->noutputs);
    }
    if (ok)
        copy_connections(whole, copy_of, &builder);
    ok = ok &&
         (as_graph_builder_finish(&builder, forward, err) ||
          as_fail_at(err, "without backward ops")) &&
         copy_groups(whole, copy_of, forward, &scratch, err);
    as_mem_arena_clear(&scratch);
    return ok;
}

static void place_group(const struct as_groups *groups, int32_t op, int32_t device,
                        int32_t *device_of)
{
    AS_EACH_MEMBER (m, groups, groups->of[op])
        device_of[groups->members[m]] = device;
}

void as_graph_place_backward(const struct as_graph *g, const int32_t *forward_device_of,
                             int32_t *device_of)
{
    enum { UNPLACED = -1 };
    for (int32_t v = 0; v < g->nops; v++)
        device_of[v] = UNPLACED;
    for (int32_t v = 0, copy = 0; v < g->nops; copy += !g->ops[v++].is_backward)
        if (!g->ops[v].is_backward && device_of[v] == UNPLACED)
            place_group(&g->groups, v, forward_device_of[copy], device_of);
    for (int32_t rank = 0; rank < g->nops; rank++) {
        const int32_t v = g->order[rank];
        AS_EACH_IN (i, g, v)
            if (device_of[v] == UNPLACED && device_of[g->edges[g->in_edges[i]].from] != UNPLACED)
                place_group(&g->groups, v, device_of[g->edges[g->in_edges[i]].from], device_of);
    }
    for (int32_t rank = g->nops; rank-- > 0;) {
        const int32_t v = g->order[rank];
        if (device_of[v] == UNPLACED)
            place_group(&g->groups, v,
                        as_out_degree(g, v) ? device_of[g->edges[g->out_start[v]].to] : 0,
                        device_of);
    }
}
