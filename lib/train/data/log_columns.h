/* Chooses the columns of a click log that a model reads: the label, the dense inputs, and one
 * categorical column per feature. The choice comes from the options, else from a stored schema,
 * else from the column names. */
#ifndef AS_TRAIN_DATA_LOG_COLUMNS_H
#define AS_TRAIN_DATA_LOG_COLUMNS_H

#include "sharding/dataset/column_schema.h"
#include "train/data/paged_csv.h"
#include "train/data/source.h"

struct as_log_columns {
    struct as_column_schema stored; /* from the run's folder or the plan's data folder; or empty */

    /* The label, the dense columns and the features' columns, as the training log names them. */
    const char **names;
    size_t count, ndense;
    bool is_scoring;    /* logs are read once, and the label's position may be AS_NO_COLUMN */
    bool is_positional; /* the log that was opened last has no header, and borrows an earlier one */

    /* The schema that `save` writes. It has one column per feature, with the stored vocabularies if
     * there are any. */
    struct as_column_schema chosen;
    struct as_mem_arena arena;
};

/* Opens the training log and chooses its columns. `log` is then ready to scan, and its rows have
 * the cells of `names`. Free the columns after a failure too, and only after closing `log`. */
bool as_log_columns_choose(struct as_log_columns *columns, struct as_paged_csv *log,
                           const struct as_source_options *options,
                           const struct as_observer *observer, struct as_error *err);
/* Opens another log and finds the same columns in it: by name in any order, or by position if
 * only one of the two logs has a header. */
bool as_log_columns_find(struct as_log_columns *columns, struct as_paged_csv *log, const char *path,
                         const struct as_observer *observer, struct as_error *err);
/* Takes the columns of a saved schema, with no log. */
bool as_log_columns_load(struct as_log_columns *columns, const char *path, struct as_error *err);
void as_log_columns_free(struct as_log_columns *columns);

/* This is in click_log_source.c. A row is the cells of `names`, each ending with a NUL. The
 * batch needs room for as many ids as a cell has bytes. */
bool as_log_row_append(const struct as_log_columns *columns, const char *row,
                       struct as_batch *batch, struct as_error *err);

#endif
