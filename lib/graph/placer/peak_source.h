/* Gives a balancer the peak memory of a placement, from the simulator or from the user's command.
 *
 * The command reads the placed record as one line, and prints one JSON object:
 *
 *     {"peak_bytes":[1024,2048],"step_us":300}      step_us is optional
 *     {"out_of_memory":true}
 *
 * These fields may also be under a record's "measured". Failing that, those under "simulated" are
 * used, and are reported as simulated. */
#ifndef AS_GRAPH_PLACER_PEAK_SOURCE_H
#define AS_GRAPH_PLACER_PEAK_SOURCE_H

#include "graph/placer/problem.h"

enum { AS_STEP_UNKNOWN = -1 };

struct as_peak_reading {
    bool is_out_of_memory; /* if set, the other fields are meaningless */
    int64_t step_us;
    int64_t peak_bytes[AS_MAX_GRAPH_DEVICES];
};

/* The caller sets the first four fields, and zeroes the rest. */
struct as_peak_source {
    const struct as_place_problem *problem;
    const char *command;              /* NULL to simulate */
    const struct as_strbuf *unplaced; /* the record's other fields, for the command */
    const char *alg;                  /* the placement's "alg", for the command */

    bool has_peaks, are_measured; /* all readings must be measured, or all simulated */
    struct as_simulation simulation;
};

bool as_peak_source_read(struct as_peak_source *source, const int32_t *device_of,
                         struct as_peak_reading *reading, struct as_error *err);
void as_peak_source_free(struct as_peak_source *source);

/* Writes a reading as JSON fields, in the command's format. */
void as_peak_source_emit(const struct as_peak_source *source, const struct as_peak_reading *reading,
                         struct as_strbuf *members);

#endif
