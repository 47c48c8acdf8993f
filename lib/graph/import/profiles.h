/* Reads graphs that other projects have profiled. Both formats give times in milliseconds, and
 * sizes as real numbers. */
#ifndef AS_GRAPH_IMPORT_PROFILES_H
#define AS_GRAPH_IMPORT_PROFILES_H

#include "core/hash_index.h"
#include "core/input.h"
#include "core/observer.h"
#include "graph/import/optimizers.h"
#include "graph/sim/graph.h"

#include <math.h>

#define AS_MAX_OP_MS ((double)AS_MAX_OP_US / 1000)

/* Rounds half a microsecond up. */
static inline int64_t as_profiled_us(double ms)
{
    const double us = 1000 * ms; /* a separate statement prevents an FMA */
    return (int64_t)floor(us + 0.5);
}

/* Reads PipeDream's graph.txt, which lists the forward pass. Unless `forward_only` is set, a
 * backward pass is derived from its times and sizes. Error messages name the input. */
bool as_pipedream_read(struct as_graph *graph, struct as_input *input, bool forward_only,
                       enum as_graph_optimizer optimizer, const struct as_observer *observer,
                       struct as_error *err);

/* Reads the JSON of msr-fiddle/dnn-partitioning. `ids` receives the map from node ids to op
 * indices. It starts zeroed, and the caller frees it, after a failure too. */
bool as_is_dnn_partitioning(const cJSON *json);
bool as_dnn_partitioning_read(struct as_graph *graph, struct as_hash_index *ids, const cJSON *json,
                              const struct as_observer *observer, struct as_error *err);

/* Whether there is a backward pass with no edge to or from the forward pass, as in that project's
 * layer graphs. */
bool as_passes_are_disconnected(const struct as_graph *graph);

/* Reads a split of such a graph. A node that it omits goes with its colocation group, so the split
 * of an inference graph also works for the training graph. Error messages name the file. */
bool as_split_read(const char *path, const struct as_graph *graph, const struct as_hash_index *ids,
                   int32_t *device_of, int32_t *ndevices, struct as_error *err);

#endif
