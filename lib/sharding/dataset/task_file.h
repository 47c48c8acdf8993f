/* Reads a task file. Each line lists tables by position or name, as in "3,17,5", or has
 * NeuroShard's positions and dims, as in "3,17,5 16,32,16". */
#ifndef AS_SHARDING_DATASET_TASK_FILE_H
#define AS_SHARDING_DATASET_TASK_FILE_H

#include "sharding/dataset/catalog.h"

struct as_task_line {
    int64_t number;
    const struct as_error *error; /* if the line is invalid; it lacks the line number */
    uint32_t *tables;
    int64_t *dims; /* NULL unless the line has them */
    size_t count;
};

struct as_task_file {
    struct as_input *input;
    const struct as_catalog *catalog;
    const char *catalog_path;
    /* Called for each line but comments and titles. The line is valid only during the call. */
    bool (*on_line)(void *context, const struct as_task_line *line, struct as_error *err);
    void *context;
};

bool as_task_file_read(const struct as_task_file *file, const struct as_observer *observer,
                       struct as_error *err);

#endif
