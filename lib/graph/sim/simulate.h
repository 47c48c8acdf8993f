/* The as-simulate stage: adds the step time and peak memory to each placed graph in a stream. */
#ifndef AS_GRAPH_SIM_SIMULATE_H
#define AS_GRAPH_SIM_SIMULATE_H

#include "core/observer.h"
#include "graph/sim/simulation.h"

struct as_simulate_options {
    int simulator;
    const char *trace; /* the path of a Chrome trace to write, or NULL */
    const char *input;
};

/* A placement that exceeds its memory limits does not fail: it gets "fits":false and a warning. */
bool as_simulate_stream(const struct as_simulate_options *options, FILE *out,
                        const struct as_observer *observer, int64_t *failures,
                        struct as_error *err);

/* After a run, writes the fields of a record's "simulated". */
void as_simulation_emit(const struct as_simulation *sim, const int32_t *device_of,
                        struct as_strbuf *members);

#endif
