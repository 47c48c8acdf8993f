/* Importing a click log: a row for each sample, and a table for each categorical column. */
#ifndef AS_SHARDING_DATASET_CLICK_LOG_H
#define AS_SHARDING_DATASET_CLICK_LOG_H

#include "sharding/dataset/folder.h"
#include "sharding/dataset/log_layout.h"

/* Reads the whole log from the row that gave its layout. Rows and pooling factors come from all of
 * it; the trace and the bins, from the first batch. Memory follows the batch and the vocabularies,
 * not the file. */
bool as_log_import(struct as_folder_writer *folder, struct as_csv_reader *reader,
                   const struct as_log_layout *layout, struct as_error *err);

#endif
