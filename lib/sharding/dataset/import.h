/* as-import: makes a data folder from a trace, a click log or a table list. */
#ifndef AS_SHARDING_DATASET_IMPORT_H
#define AS_SHARDING_DATASET_IMPORT_H

#include "sharding/dataset/click_log.h"

struct as_import_options {
    const char *path;      /* - is standard input */
    const char *delimiter; /* one character or "tab"; NULL detects it */
    struct as_log_options log;
    struct as_folder_options folder;
};

bool as_import(const struct as_import_options *options, const struct as_observer *observer,
               struct as_error *err);

#endif
