/* Pesto's coarsening, which joins the ops that exchange the most bytes. */
#ifndef AS_GRAPH_PLACER_PESTO_H
#define AS_GRAPH_PLACER_PESTO_H

#include "graph/placer/group_sequence.h"

enum { AS_PESTO_CLUSTERS = 200 };

/* Contracts disjoint edges, the heaviest first, in rounds while there are more than `most`
 * clusters. The clusters form no cycle, and pay no heed to the graph's groups. More may be left if
 * rounds achieve little, as around a hub, which takes in one neighbour in each. They go in the
 * pool. */
bool as_pesto_coarsen(const struct as_graph *graph, int32_t most, struct as_groups *clusters,
                      struct as_mem_arena *pool, struct as_error *err);

/* Lines up the units: clusters, joined where they share a group. Each stands where its first
 * cluster would. */
bool as_pesto_sequence(struct as_group_sequence *line, const struct as_graph *graph,
                      struct as_mem_arena *pool, struct as_error *err);

/* As CSV. The units are of the forward ops of `whole`, and the file has their positions in it. */
bool as_pesto_save(const struct as_group_sequence *line, const struct as_graph *whole, const char *path,
                   struct as_error *err);

#endif
