/* Where a balancer's figures come from: the simulator, or a command of the user's.
 *
 * The command reads the placed record, as one line, and prints one JSON object:
 *
 *     {"peak_bytes":[1024,2048],"step_us":300}      the step may be left out
 *     {"out_of_memory":true}
 *
 * Either may stand in a record, under "measured". Failing that, those under "simulated" are taken,
 * and stay known as simulated. */
#ifndef AS_GRAPH_PLACER_PEAK_SOURCE_H
#define AS_GRAPH_PLACER_PEAK_SOURCE_H

#include "graph/placer/problem.h"

enum { AS_STEP_UNKNOWN = -1 };

struct as_peak_reading {
    bool is_out_of_memory; /* then it has no figures */
    int64_t step_us;
    int64_t peak_bytes[AS_MAX_GRAPH_DEVICES];
};

/* Fill in the first four, and leave the rest zeroed. */
struct as_peak_source {
    const struct as_place_problem *placing;
    const char *command;            /* NULL to simulate */
    const struct as_strbuf *unplaced; /* for it: the record's members */
    const char *alg;                /* the same: what the placement is said to come from */

    bool has_peaks, are_measured; /* so far; all are of one kind */
    struct as_simulation simulation;
};

bool as_peak_source_read(struct as_peak_source *gauge, const int32_t *device_of,
                   struct as_peak_reading *reading, struct as_error *err);
void as_peak_source_free(struct as_peak_source *gauge);

/* As members, in the form that a command gives them. */
void as_peak_source_emit(const struct as_peak_source *gauge, const struct as_peak_reading *reading,
                   struct as_strbuf *members);

#endif
