/* An operator graph: ops that take time and memory, joined by the tensors that they read. It is
 * acyclic, and immutable once made, but for its groups. Times are whole microseconds and sizes are
 * bytes.
 *
 * Ops keep the order of their input. Edges are ordered by producer, and then as they were given:
 *
 *     AS_EACH_OUT (e, graph, op)       graph->edges[e] leaves op
 *     AS_EACH_IN (i, graph, op)        graph->edges[graph->in_edges[i]] enters it
 *     AS_EACH_CARRIED (c, edge)        graph->outputs[graph->carried[c]] travels along an edge
 *
 * draft.h makes graphs. */
#ifndef AS_GRAPH_SIM_GRAPH_H
#define AS_GRAPH_SIM_GRAPH_H

#include "core/json.h"
#include "core/strbuf.h"
#include "graph/sim/groups.h"

enum { AS_MAX_OPS = 1000000, AS_MAX_EDGES = 8000000, AS_NO_OP = -1 };
#define AS_MAX_OP_US ((int64_t)1000000000000)
#define AS_MAX_OP_BYTES ((int64_t)1 << 50)

struct as_op {
    const char *name;     /* unique */
    const char *module;   /* the dotted path of the module that it belongs to, or NULL */
    int64_t time_us;      /* at least 1 */
    int64_t temp;         /* held only while it runs */
    int64_t persistent;   /* held for the whole step, and no part of `held` */
    bool outputs_persist; /* its outputs lie in the persistent bytes, as a weight's do */
    bool is_backward;     /* of the backward pass or the optimizer */

    /* The draft fills in the rest. */
    int32_t tied_to; /* an op whose persistent bytes it shares, or copies to another device */
    int32_t rank;    /* its place in `order` */
    int32_t first_output, noutputs;
    int64_t held; /* the sum of its outputs' */
};

/* A tensor. An op that others must follow without reading anything has one more, after those that
 * it counts: a signal of 4 bytes, which takes time to send but no memory. */
struct as_output {
    int32_t op;
    bool is_signal;
    int64_t bytes; /* that are sent, and that a received copy takes */
    int64_t held;  /* that it adds to its producer's device */
};

struct as_edge {
    int32_t from, to;     /* no two edges have both alike */
    int32_t first, count; /* in `carried`; at least one */
};

struct as_graph {
    int32_t nops, nedges, noutputs, ncarried;
    struct as_op *ops;
    struct as_edge *edges;
    struct as_output *outputs;
    int32_t *carried;
    int32_t *out_start, *in_start, *in_edges;
    int32_t *order;          /* Kahn's, with a queue that starts with the sources */
    struct as_groups groups; /* of colocation: each must lie on one device */
    const char **labels;     /* for each op: its group's name as the input had it, or NULL */
    struct as_mem_arena pool;
};

#define AS_EACH_OUT(e, graph, op)                                                                  \
    for (int32_t e = (graph)->out_start[op]; (e) < (graph)->out_start[(op) + 1]; (e)++)
#define AS_EACH_IN(i, graph, op)                                                                   \
    for (int32_t i = (graph)->in_start[op]; (i) < (graph)->in_start[(op) + 1]; (i)++)
#define AS_EACH_CARRIED(c, edge)                                                                   \
    for (int32_t c = (edge)->first; (c) < (edge)->first + (edge)->count; (c)++)

static inline int32_t as_out_degree(const struct as_graph *graph, int32_t op)
{
    return graph->out_start[op + 1] - graph->out_start[op];
}

static inline int32_t as_in_degree(const struct as_graph *graph, int32_t op)
{
    return graph->in_start[op + 1] - graph->in_start[op];
}

static inline bool as_edge_is_forward(const struct as_graph *graph, const struct as_edge *edge)
{
    return !graph->ops[edge->from].is_backward && !graph->ops[edge->to].is_backward;
}

/* Safe on a zeroed graph, and after any failure. */
void as_graph_free(struct as_graph *graph);

int64_t as_edge_bytes(const struct as_graph *graph, const struct as_edge *edge);

/* For messages: appends "a, b, c and 7 more". */
void as_graph_name_ops(const struct as_graph *graph, const int32_t *ops, size_t count,
                       struct as_strbuf *out);

/* A record's "ops" and "edges". The graph borrows nothing from it. */
bool as_record_is_graph(const cJSON *record);
bool as_graph_read(struct as_graph *graph, const cJSON *record, struct as_error *err);
void as_graph_emit(const struct as_graph *graph, struct as_strbuf *members);

/* The forward ops alone, in the groups that they have in the whole. Fails if there is none. */
bool as_graph_forward(const struct as_graph *whole, struct as_graph *forward, struct as_error *err);
bool as_graph_has_backward(const struct as_graph *graph);

/* From a placement of the forward graph, one of the whole. A backward op goes with its group; a
 * group with no forward op goes with the first op that it reads from, or else that reads it. */
void as_graph_place_backward(const struct as_graph *whole, const int32_t *forward_device_of,
                     int32_t *device_of);

#endif
