/* Linear orders of a graph's groups, in which a contiguous range is a connected part of the model.
 * Producers precede their consumers, as far as the groups allow. Backward ops share the position of
 * their forward ops, and a weight comes just before its first reader. */
#ifndef AS_GRAPH_PLACER_LINEAR_ORDER_H
#define AS_GRAPH_PLACER_LINEAR_ORDER_H

#include "graph/sim/graph.h"

/* How to choose the next group when several are possible. */
enum as_linear_order_kind {
    AS_LINEAR_INPUT_ORDER,
    AS_LINEAR_DEPTH_FIRST,       /* one branch after another */
    AS_LINEAR_LAST_BRANCH_FIRST, /* likewise, with the branches reversed */
    AS_LINEAR_BREADTH_FIRST,     /* all branches in step, by topological rank */
    AS_LINEAR_ORDERS
};

/* An order is stored as groups that are numbered by position. All come from the arena. */
bool as_linear_orders_create(const struct as_graph *graph,
                             struct as_groups orders[AS_LINEAR_ORDERS], struct as_mem_arena *arena,
                             struct as_error *err);

/* Merges positions until every boundary is a valid pipeline cut, with no forward edge crossing it
 * backwards. If `may_begin` is not NULL, it marks the only ops that may begin a stage, and the
 * stages must also follow the input order, as a program's statements do. */
bool as_linear_order_for_stages(const struct as_graph *graph, const struct as_groups *order,
                                const bool *may_begin, struct as_groups *merged,
                                struct as_mem_arena *arena, struct as_error *err);

#endif
