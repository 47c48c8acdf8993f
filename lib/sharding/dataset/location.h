/* Finds a task file and its data folder, in the order that as-select(1) describes. */
#ifndef AS_SHARDING_DATASET_LOCATION_H
#define AS_SHARDING_DATASET_LOCATION_H

#include "core/observer.h"

#include <limits.h>

struct as_task_location {
    char folder[PATH_MAX], task_path[PATH_MAX];
    bool is_sample;
};

/* `name` is the task file, `data_dir` is --data-dir and `catalog_path` is --table-configs. Any of
 * them may be NULL. If the name is NULL or "-", only the folder is located. */
bool as_locate_tasks(struct as_task_location *location, const char *name, const char *data_dir,
                     const char *catalog_path, const struct as_observer *observer,
                     struct as_error *err);

#endif
