/* Graphs that other projects have profiled, in their own formats. Both give times in milliseconds
 * and sizes as reals. */
#ifndef AS_GRAPH_IMPORT_PROFILES_H
#define AS_GRAPH_IMPORT_PROFILES_H

#include "core/hash_index.h"
#include "core/input.h"
#include "core/observer.h"
#include "graph/import/optimizers.h"
#include "graph/sim/graph.h"

#include <math.h>

#define AS_MAX_OP_MS ((double)AS_MAX_OP_US / 1000)

/* Halves round up. */
static inline int64_t as_profiled_us(double ms)
{
    const double us = 1000 * ms; /* apart, so never a fused sum */
    return (int64_t)floor(us + 0.5);
}

/* PipeDream's graph.txt. It lists the forward pass, and unless `forward_only`, a backward pass is
 * made from its figures. Messages name the input. */
bool as_pipedream_read(struct as_graph *graph, struct as_input *input, bool forward_only,
                       enum as_graph_optimizer update, const struct as_observer *observer,
                       struct as_error *err);

/* The JSON of msr-fiddle/dnn-partitioning. `ids` numbers the nodes' ids as the graph does its ops;
 * it starts zeroed, and the caller frees it, after a failure too. */
bool as_is_dnn_partitioning(const cJSON *json);
bool as_dnn_partitioning_read(struct as_graph *graph, struct as_hash_index *ids, const cJSON *json,
                          const struct as_observer *observer, struct as_error *err);

/* Whether it has both passes and no edge between them, as that project's layer graphs do. */
bool as_passes_are_disconnected(const struct as_graph *graph);

/* A split of such a graph. A node that it leaves out goes with its colocation group, so the split
 * of an inference graph serves the training graph too. Messages name the file. */
bool as_split_read(const char *path, const struct as_graph *graph, const struct as_hash_index *ids,
                   int32_t *device_of, int32_t *ndevices, struct as_error *err);

#endif
