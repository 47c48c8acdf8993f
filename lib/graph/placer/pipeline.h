/* Cutting a lineup into one run of places for each device, in their order, by dynamic programming.
 * A stage is as slow as the busier of its compute unit and its channel. On a chain the cuts are the
 * best there are. Elsewhere a tensor is charged to every stage that it passes by, so they are a
 * start for a search. */
#ifndef AS_GRAPH_PLACER_PIPELINE_H
#define AS_GRAPH_PLACER_PIPELINE_H

#include "graph/sim/simulation.h"

/* Simulates each answer, and rules out the runs that overflow, until one fits or sim->steps has
 * grown by `effort`. It always gives a placement, which may not fit. */
bool as_pipeline_partition(struct as_simulation *sim, const struct as_groups *lineup, int64_t effort,
                     int32_t *device_of, struct as_error *err);

#endif
