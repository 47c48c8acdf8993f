/* Reads and writes a placed graph: a graph, its devices, and a device for each op. */
#ifndef AS_GRAPH_SIM_PLACEMENT_H
#define AS_GRAPH_SIM_PLACEMENT_H

#include "graph/sim/simulation.h"

struct as_placement {
    struct as_graph graph;
    struct as_devices devices;
    int32_t *device_of;
    const char *alg, *label;     /* borrowed from the record; "given" if it has neither */
    enum as_simulator simulator; /* the one that the placer used */
};

/* Also reads the graph. Splitting a group is an error. Free the placement after a failure too. */
bool as_placement_read(struct as_placement *placement, const cJSON *record, struct as_error *err);
void as_placement_free(struct as_placement *placement);

/* Writes the fields that describe the devices, and the "devices" array. */
void as_placement_emit(const struct as_graph *graph, const struct as_devices *devices,
                       const int32_t *device_of, struct as_strbuf *members);

#endif
