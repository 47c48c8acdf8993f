/* Imports a click log, which has a row for each sample. Each categorical column becomes a table. */
#ifndef AS_SHARDING_DATASET_CLICK_LOG_H
#define AS_SHARDING_DATASET_CLICK_LOG_H

#include "sharding/dataset/folder.h"
#include "sharding/dataset/log_layout.h"

/* Reads the whole log, starting at the row where as_log_find_layout left the reader. Row counts and
 * pooling factors come from all samples, and the trace and the bins from the first batch. Memory
 * use grows with the batch and the vocabularies, not with the file. */
bool as_log_import(struct as_folder_writer *folder, struct as_csv_reader *reader,
                   const struct as_log_layout *layout, struct as_error *err);

#endif
