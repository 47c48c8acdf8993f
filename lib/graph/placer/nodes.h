/* The nodes that Baechi's methods place: single ops, or fused sets of ops from one group. */
#ifndef AS_GRAPH_PLACER_NODES_H
#define AS_GRAPH_PLACER_NODES_H

#include "graph/placer/baechi.h"

/* A node has its first op's name, and the sum of its ops' times and persistent bytes. Its outputs
 * are the tensors that leave it, and its internal tensors count as scratch. */
struct as_nodes {
    const struct as_graph *graph; /* of nodes: the original, or `fused` */
    struct as_groups groups;      /* of nodes; numbered as the groups of ops are */
    struct as_groups parts;       /* of ops: those of each node */
    int32_t *rank_of, *with_rank; /* each node's op rank, to break ties; and the inverse map */
    struct as_graph fused;
    struct as_mem_arena arena;
};

/* Borrows the graph. Free the nodes after a failure too. */
bool as_nodes_create(struct as_nodes *nodes, const struct as_graph *graph,
                     const struct as_groups *groups, const struct as_baechi_options *options,
                     struct as_error *err);
void as_nodes_free(struct as_nodes *nodes);

/* The two kinds of fusion merge union-find sets that start as single ops. Neither merges across
 * groups, and neither creates a cycle. */

/* Fuses an edge whose producer has no other successor, or whose consumer has no other predecessor.
 * `rank_of` starts as each op's rank, and ends with the rank of each set's leading producer at the
 * set's root. */
bool as_fuse_edges(const struct as_graph *graph, const struct as_groups *groups,
                   bool checks_disjoint_paths, int32_t *sets, int32_t *rank_of,
                   struct as_error *err);

/* Fuses each group whole or, where groups depend on each other, in several parts. */
bool as_fuse_groups(const struct as_graph *graph, const struct as_groups *groups, int32_t *sets,
                    struct as_error *err);

#endif
