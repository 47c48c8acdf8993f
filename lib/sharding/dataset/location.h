/* Finding a task file and its data folder, in the order that as-select(1) gives. */
#ifndef AS_SHARDING_DATASET_LOCATION_H
#define AS_SHARDING_DATASET_LOCATION_H

#include "core/observer.h"

#include <limits.h>

struct as_task_location {
    char folder[PATH_MAX], task_path[PATH_MAX];
    bool is_sample;
};

/* `name` is the task file's, `named` the folder that was asked for, and `list` the table list. Any
 * may be NULL. With no name, or "-", only the folder is sought. */
bool as_locate_tasks(struct as_task_location *at, const char *name, const char *named, const char *list,
               const struct as_observer *observer, struct as_error *err);

#endif
