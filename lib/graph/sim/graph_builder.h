/* Builds a graph op by op. A zeroed builder is empty. The first error is sticky, so the caller adds
 * freely and checks once, at the end:
 *
 *     int32_t a = as_graph_add_op(&builder, (struct as_op){.name = "a"}, (int64_t[]){1024}, 1);
 *     int32_t b = as_graph_add_op(&builder, (struct as_op){.name = "b"}, NULL, 0);
 *     as_graph_add_edge(&builder, a, b, 0);
 *     bool ok = as_graph_builder_finish(&builder, &graph, err);
 */
#ifndef AS_GRAPH_SIM_GRAPH_BUILDER_H
#define AS_GRAPH_SIM_GRAPH_BUILDER_H

#include "core/hash_index.h"
#include "graph/sim/graph.h"

enum { AS_CONTROL_EDGE = -1 }; /* in place of an output index: the edge only orders its ops */

struct as_graph_builder {
    struct as_builder_op *ops;
    struct as_builder_read *reads;
    struct as_builder_label *labels;
    size_t nops, nreads, nlabels, ops_capacity, reads_capacity, labels_capacity;
    struct as_hash_index names;
    struct as_mem_arena arena;
    bool failed;
    struct as_error why;
};

/* Returns the op's index, or AS_NO_OP after an error. Copies the strings. A time of 0 becomes 1. */
int32_t as_graph_add_op(struct as_graph_builder *builder, struct as_op op, const int64_t *outputs,
                        size_t count);

/* The index of the op with this name, or AS_NO_OP. */
int32_t as_graph_builder_find(const struct as_graph_builder *builder, const char *name);

/* An op's name, and how many outputs it has. For AS_NO_OP, NULL and 0. */
const char *as_graph_builder_op_name(const struct as_graph_builder *builder, int32_t op);
int32_t as_graph_builder_noutputs(const struct as_graph_builder *builder, int32_t op);

/* Makes `to` read that output of `from`. All reads between two ops are merged into one edge. */
void as_graph_add_edge(struct as_graph_builder *builder, int32_t from, int32_t to, int32_t output);

/* Ops that share a label, directly or transitively, form a colocation group. The group is named
 * after its shortest label, with ties broken in byte order. */
void as_graph_add_label(struct as_graph_builder *builder, int32_t op, const char *label);

/* Ties weights: `op` shares the persistent bytes that `owner` holds. */
void as_graph_add_tie(struct as_graph_builder *builder, int32_t op, int32_t owner);

/* Frees the builder, even on failure. A cycle is an error that names its ops. */
bool as_graph_builder_finish(struct as_graph_builder *builder, struct as_graph *graph,
                             struct as_error *err);
void as_graph_builder_free(struct as_graph_builder *builder);

#endif
