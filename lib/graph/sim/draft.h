/* A graph in the making. A zeroed draft is empty. The first failure is remembered, not returned,
 * so that a builder adds freely and asks once:
 *
 *     int32_t a = as_draft_op(&draft, (struct as_op){"a", .time_us = 5}, (int64_t[]){1024}, 1);
 *     int32_t b = as_draft_op(&draft, (struct as_op){"b", .time_us = 7}, NULL, 0);
 *     as_draft_edge(&draft, a, b, 0);
 *     bool ok = as_draft_finish(&draft, &graph, err);
 */
#ifndef AS_GRAPH_SIM_DRAFT_H
#define AS_GRAPH_SIM_DRAFT_H

#include "core/hash_index.h"
#include "graph/sim/graph.h"

enum { AS_ONLY_AFTER = -1 }; /* in place of an output: the consumer reads nothing */

struct as_draft {
    struct as_drafted_op *ops;
    struct as_drafted_read *reads;
    struct as_drafted_label *labels;
    size_t nops, nreads, nlabels, ops_room, reads_room, labels_room;
    struct as_hash_index names;
    struct as_mem_arena pool;
    bool failed;
    struct as_error why;
};

/* Returns its position, or AS_NO_OP after a failure. Strings are copied, and a time of 0 becomes 1.
 */
int32_t as_draft_op(struct as_draft *draft, struct as_op op, const int64_t *outputs, size_t count);

/* The position of the op with this name, or AS_NO_OP. */
int32_t as_draft_find(const struct as_draft *draft, const char *name);

/* An op's name, and how many outputs it has. For AS_NO_OP, NULL and 0. */
const char *as_draft_name(const struct as_draft *draft, int32_t op);
int32_t as_draft_outputs(const struct as_draft *draft, int32_t op);

/* `to` reads that output of `from`. Repeats are pooled into one edge. */
void as_draft_edge(struct as_draft *draft, int32_t from, int32_t to, int32_t output);

/* Ops that share a label, directly or through others, form a group. It takes the shortest label,
 * and of those the first in byte order. */
void as_draft_label(struct as_draft *draft, int32_t op, const char *label);

/* `op` is another name for the weights that `owner` holds. */
void as_draft_tie(struct as_draft *draft, int32_t op, int32_t owner);

/* Frees the draft either way. A cycle is refused with the names of its ops. */
bool as_draft_finish(struct as_draft *draft, struct as_graph *graph, struct as_error *err);
void as_draft_free(struct as_draft *draft);

#endif
