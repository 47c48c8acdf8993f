/* What Baechi's methods place: the ops themselves, or sets of a group's ops that count as one. */
#ifndef AS_GRAPH_PLACER_NODES_H
#define AS_GRAPH_PLACER_NODES_H

#include "graph/placer/baechi.h"

/* A node has the name of its first op, and the time and persistent bytes of all. Its outputs are
 * the tensors that leave it, and its scratch covers those that do not. */
struct as_nodes {
    const struct as_graph *graph; /* of nodes: the original, or `fused` */
    struct as_groups groups;      /* of nodes; numbered as the groups of ops are */
    struct as_groups parts;       /* of ops: those of each node */
    int32_t *rank_of, *with_rank; /* a node's rank among the ops, for ties; and the reverse */
    struct as_graph fused;
    struct as_mem_arena pool;
};

/* Borrows the graph. Free them after a failure too. */
bool as_nodes_create(struct as_nodes *nodes, const struct as_graph *graph,
                     const struct as_groups *groups, const struct as_baechi_options *options,
                     struct as_error *err);
void as_nodes_free(struct as_nodes *nodes);

/* These two join sets of ops that start out alone. Neither joins ops of two groups, and neither
 * leaves a cycle among the sets. */

/* Along edges: where the producer has no other successor, or the consumer no other predecessor.
 * `rank_of` comes with each op's rank. At a set's root it leaves that of the producer which took in
 * the rest. */
bool as_fuse_edges(const struct as_graph *graph, const struct as_groups *groups,
                   bool checks_disjoint_paths, int32_t *sets, int32_t *rank_of,
                   struct as_error *err);

/* Each group whole, unless the groups wait for each other; then some are joined in pieces. */
bool as_fuse_groups(const struct as_graph *graph, const struct as_groups *groups, int32_t *sets,
                    struct as_error *err);

#endif
