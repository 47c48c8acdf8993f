/* Small helpers on a built graph. */
#include "graph/sim/graph.h"

void as_graph_free(struct as_graph *graph)
{
    as_mem_arena_clear(&graph->arena);
    *graph = (struct as_graph){0};
}

int64_t as_edge_bytes(const struct as_graph *graph, const struct as_edge *edge)
{
    int64_t bytes = 0;
    AS_EACH_CARRIED (c, edge)
        bytes += graph->outputs[graph->carried[c]].bytes;
    return bytes;
}

void as_graph_name_ops(const struct as_graph *graph, const int32_t *ops, size_t count,
                       struct as_strbuf *out)
{
    const size_t shown = count <= 7 ? count : 6;
    for (size_t i = 0; i < shown; i++) {
        as_strbuf_puts(out, i == 0 ? "" : i + 1 == count ? " and " : ", ");
        as_strbuf_puts(out, graph->ops[ops[i]].name);
    }
    if (shown < count)
        as_strbuf_printf(out, " and %zu more", count - shown);
}
