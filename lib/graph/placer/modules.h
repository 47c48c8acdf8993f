/* Widening a graph's groups, for the trainers that will run the placement. */
#ifndef AS_GRAPH_PLACER_MODULES_H
#define AS_GRAPH_PLACER_MODULES_H

#include "core/names.h"
#include "graph/sim/graph.h"

/* Joins each tied weight to its owner. */
bool as_colocate_tied_weights(struct as_graph *graph, struct as_error *err);

/* Joins the ops under each module that a pattern names, and those of every other module that has
 * none below it. Patterns are matched part by part, as the shell's are; one that matches nothing is
 * an error. Returns a mark for each op that is in such a module, from the graph's pool. */
bool *as_keep_modules(struct as_graph *graph, const struct as_list *patterns, struct as_error *err);

#endif
