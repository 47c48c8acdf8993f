/* A task file. Each line has positions or names of tables, as in "3,17,5", or NeuroShard's ids and
 * dims, as in "3,17,5 16,32,16". */
#ifndef AS_SHARDING_DATASET_TASK_FILE_H
#define AS_SHARDING_DATASET_TASK_FILE_H

#include "sharding/dataset/catalog.h"

struct as_task_line {
    int64_t number;
    const struct as_error *fault; /* if it is no task; the message does not name the line */
    uint32_t *tables;
    int64_t *dims; /* NULL unless the line has them */
    size_t count;
};

struct as_task_file {
    struct as_input *input;
    const struct as_catalog *catalog;
    const char *catalog_path;
    /* Called in order for every line but comments and titles. The line lasts for the call. */
    bool (*take)(void *context, const struct as_task_line *line, struct as_error *err);
    void *context;
};

bool as_task_file_read(const struct as_task_file *file, const struct as_observer *observer,
                       struct as_error *err);

#endif
