/* The as-measure stage. It holds records back, to time the plans of one task as a group. */
#ifndef AS_SHARDING_MEASURE_MEASURE_H
#define AS_SHARDING_MEASURE_MEASURE_H

#include "sharding/measure/harness.h"

struct as_measure_options {
    struct as_harness_options rig;
    const char *window; /* the most records in a group, or "all" */
    int indices;
    const char *data_dir; /* in place of the records' own; or NULL */
    uint64_t seed;
    const char *input;
};

struct as_measure_options as_measure_defaults(void);

/* Writes the records in their order, and counts those that hold an error. */
bool as_measure_stream(const struct as_measure_options *options, FILE *out,
                       const struct as_observer *observer, int64_t *failures, struct as_error *err);

#endif
