/* A graph's groups in a row, so that a run of them is a piece of the model. Producers stand before
 * their readers, as far as the groups allow. Backward ops stand with the forward ops that they
 * follow, and a weight stands just before its first reader. */
#ifndef AS_GRAPH_PLACER_LINEAR_ORDER_H
#define AS_GRAPH_PLACER_LINEAR_ORDER_H

#include "graph/sim/graph.h"

/* Which group comes next, where several could. */
enum as_linear_order_kind {
    AS_LINEAR_INPUT_ORDER,
    AS_LINEAR_DEPTH_FIRST,      /* one branch after another */
    AS_LINEAR_LAST_BRANCH_FIRST, /* the same, with the branches in the opposite order */
    AS_LINEAR_BREADTH_FIRST,        /* all branches abreast */
    AS_LINEAR_ORDERS
};

/* A lineup has the form of groups, numbered by their places in the row. All go in the pool. */
bool as_linear_orders_create(const struct as_graph *graph, struct as_groups lineups[AS_LINEAR_ORDERS],
                       struct as_mem_arena *pool, struct as_error *err);

/* Merges places until a pipeline may be cut between any two: no forward edge runs against the row.
 * `may_begin` is NULL, or marks the only ops that a stage may begin with; then the stages must also
 * follow the order of the input, as a program's do. */
bool as_linear_order_for_stages(const struct as_graph *graph, const struct as_groups *lineup,
                          const bool *may_begin, struct as_groups *merged, struct as_mem_arena *pool,
                          struct as_error *err);

#endif
