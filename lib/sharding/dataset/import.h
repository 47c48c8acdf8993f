/* as-import: makes a data folder from a trace, a click log or a table list. */
#ifndef AS_SHARDING_DATASET_IMPORT_H
#define AS_SHARDING_DATASET_IMPORT_H

#include "sharding/dataset/folder.h"
#include "sharding/dataset/log_layout.h"

struct as_import_options {
    const char *path;      /* - is standard input */
    const char *delimiter; /* one character or "tab"; NULL detects it */
    struct as_log_options log;
    struct as_folder_options folder;
};

bool as_import(const struct as_import_options *options, const struct as_observer *observer,
               struct as_error *err);

/* Imports a click log, which has a row for each sample. Each categorical column becomes a table.
 *
 * Reads the whole log, starting at the row where as_log_find_layout left the reader. Row counts and
 * pooling factors come from all samples, and the trace and the bins from the first batch. Memory
 * use grows with the batch and the vocabularies, not with the file. */
bool as_log_import(struct as_folder_writer *folder, struct as_csv_reader *reader,
                   const struct as_log_layout *layout, struct as_error *err);

#endif
