/* A graph's groups in a row, so that a run of them is a piece of the model. Producers stand before
 * their readers, as far as the groups allow. Backward ops stand with the forward ops that they
 * follow, and a weight stands just before its first reader. */
#ifndef AS_GRAPH_PLACER_LINEUP_H
#define AS_GRAPH_PLACER_LINEUP_H

#include "graph/sim/graph.h"

/* Which group comes next, where several could. */
enum as_lineup_rule {
    AS_LINEUP_AS_GIVEN,
    AS_LINEUP_BY_BRANCH,      /* one branch after another */
    AS_LINEUP_BY_LAST_BRANCH, /* the same, with the branches in the opposite order */
    AS_LINEUP_BY_RANK,        /* all branches abreast */
    AS_LINEUP_RULES
};

/* A lineup has the form of groups, numbered by their places in the row. All go in the pool. */
bool as_lineups_create(const struct as_graph *graph, struct as_groups lineups[AS_LINEUP_RULES],
                       struct as_mem_arena *pool, struct as_error *err);

/* Merges places until a pipeline may be cut between any two: no forward edge runs against the row.
 * `may_begin` is NULL, or marks the only ops that a stage may begin with; then the stages must also
 * follow the order of the input, as a program's do. */
bool as_lineup_for_stages(const struct as_graph *graph, const struct as_groups *lineup,
                          const bool *may_begin, struct as_groups *merged, struct as_mem_arena *pool,
                          struct as_error *err);

#endif
