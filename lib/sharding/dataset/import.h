/* as-import: makes a data folder from a trace, a click log, Criteo's arrays or a table list. */
#ifndef AS_SHARDING_DATASET_IMPORT_H
#define AS_SHARDING_DATASET_IMPORT_H

#include "sharding/dataset/log_layout.h"
#include "sharding/dataset/stated_tables.h"

struct as_import_options {
    const char *path;      /* - is standard input */
    const char *delimiter; /* one character or "tab"; NULL detects it */
    struct as_log_options log;
    struct as_table_options tables;
    struct as_folder_options folder;
};

bool as_import(const struct as_import_options *options, const struct as_observer *observer,
               struct as_error *err);

/* Imports a click log, which has a row for each sample. Each categorical column becomes a table.
 *
 * Reads the whole log, starting at the row where as_log_find_layout left the reader. Row counts and
 * pooling factors come from all samples, and the trace and the bins from one batch of them. Memory
 * use grows with the batch and the vocabularies, not with the file. */
bool as_log_import(struct as_stated_tables *stated, struct as_csv_reader *reader,
                   const struct as_log_layout *layout, struct as_error *err);

/* Imports an unread .npy or .npz file of Criteo's ids or, if `input` is NULL, all of them in the
 * folder `path`. Memory use grows only with the batch. */
bool as_criteo_arrays_import(struct as_stated_tables *stated, const char *path,
                             struct as_input *input, struct as_error *err);

/* Lists at least one such file of a folder, in the order of their days. */
bool as_criteo_find_files(const char *path, struct as_mem_arena *arena, struct as_list *paths,
                          const struct as_observer *observer, struct as_error *err);

/* Fails with the name of the command that reads Parquet. */
static inline bool as_import_refuse_parquet(const char *path, struct as_error *err)
{
    return as_fail(err, AS_BAD_INPUT,
                   "%s holds Parquet; import it with as-import-parquet, from the Python package "
                   "autoshard_torch",
                   path);
}

#endif
