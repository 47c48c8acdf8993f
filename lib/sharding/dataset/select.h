/* as-select: turns a folder's tasks into records. */
#ifndef AS_SHARDING_DATASET_SELECT_H
#define AS_SHARDING_DATASET_SELECT_H

#include "sharding/plan/task.h"

/* A number that is 0, or a string that is NULL, was not given. */
struct as_select_options {
    const char *name; /* of a task file; - is standard input */
    int64_t random;   /* or else the number of random tasks */
    const char *t_range;
    uint64_t seed;
    const char *data_dir, *table_configs;
    int64_t batch_size, dim;
    struct as_table_settings settings;
    bool is_inference;
};

/* Writes one record for each task, and sets *failures to the number of error records. */
bool as_select_stream(const struct as_select_options *options, FILE *out,
                      const struct as_observer *observer, int64_t *failures, struct as_error *err);

#endif
