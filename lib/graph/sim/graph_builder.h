/* A graph in the making. A zeroed draft is empty. The first failure is remembered, not returned,
 * so that a builder adds freely and asks once:
 *
 *     int32_t a = as_graph_add_op(&draft, (struct as_op){"a", .time_us = 5}, (int64_t[]){1024}, 1);
 *     int32_t b = as_graph_add_op(&draft, (struct as_op){"b", .time_us = 7}, NULL, 0);
 *     as_graph_add_edge(&draft, a, b, 0);
 *     bool ok = as_graph_builder_finish(&draft, &graph, err);
 */
#ifndef AS_GRAPH_SIM_GRAPH_BUILDER_H
#define AS_GRAPH_SIM_GRAPH_BUILDER_H

#include "core/hash_index.h"
#include "graph/sim/graph.h"

enum { AS_CONTROL_EDGE = -1 }; /* in place of an output: the consumer reads nothing */

struct as_graph_builder {
    struct as_builder_op *ops;
    struct as_builder_read *reads;
    struct as_builder_label *labels;
    size_t nops, nreads, nlabels, ops_room, reads_room, labels_room;
    struct as_hash_index names;
    struct as_mem_arena pool;
    bool failed;
    struct as_error why;
};

/* Returns its position, or AS_NO_OP after a failure. Strings are copied, and a time of 0 becomes 1.
 */
int32_t as_graph_add_op(struct as_graph_builder *draft, struct as_op op, const int64_t *outputs, size_t count);

/* The position of the op with this name, or AS_NO_OP. */
int32_t as_graph_builder_find(const struct as_graph_builder *draft, const char *name);

/* An op's name, and how many outputs it has. For AS_NO_OP, NULL and 0. */
const char *as_graph_builder_op_name(const struct as_graph_builder *draft, int32_t op);
int32_t as_graph_builder_noutputs(const struct as_graph_builder *draft, int32_t op);

/* `to` reads that output of `from`. Repeats are pooled into one edge. */
void as_graph_add_edge(struct as_graph_builder *draft, int32_t from, int32_t to, int32_t output);

/* Ops that share a label, directly or through others, form a group. It takes the shortest label,
 * and of those the first in byte order. */
void as_graph_add_label(struct as_graph_builder *draft, int32_t op, const char *label);

/* `op` is another name for the weights that `owner` holds. */
void as_graph_add_tie(struct as_graph_builder *draft, int32_t op, int32_t owner);

/* Frees the draft either way. A cycle is refused with the names of its ops. */
bool as_graph_builder_finish(struct as_graph_builder *draft, struct as_graph *graph, struct as_error *err);
void as_graph_builder_free(struct as_graph_builder *draft);

#endif
