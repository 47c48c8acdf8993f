/* Pesto's graph coarsening, which merges the ops that send each other the most bytes. */
#ifndef AS_GRAPH_PLACER_PESTO_H
#define AS_GRAPH_PLACER_PESTO_H

#include "graph/placer/group_sequence.h"

enum { AS_PESTO_CLUSTERS = 200 };

/* Contracts a matching of edges, heaviest first, in rounds until at most `max_clusters` remain. The
 * clusters form no cycle, and ignore the graph's groups. More may remain if rounds achieve little,
 * as around a hub, which absorbs one neighbour per round. They come from the arena. */
bool as_pesto_coarsen(const struct as_graph *graph, int32_t max_clusters,
                      struct as_groups *clusters, struct as_mem_arena *arena, struct as_error *err);

/* Builds the sequence of units, which are clusters merged where they share a group. Each unit takes
 * the position of its first cluster. */
bool as_pesto_sequence(struct as_group_sequence *sequence, const struct as_graph *graph,
                       struct as_mem_arena *arena, struct as_error *err);

/* Saves the units as CSV. They hold the forward ops of `whole`, listed by their indices in it. */
bool as_pesto_save(const struct as_group_sequence *sequence, const struct as_graph *whole,
                   const char *path, struct as_error *err);

#endif
