/* Which of a log's columns a model reads: the label, the dense inputs, and a categorical column for
 * each feature. The options say, or else a stored mapping does, or else the headings do. */
#ifndef AS_TRAIN_DATA_LOG_COLUMNS_H
#define AS_TRAIN_DATA_LOG_COLUMNS_H

#include "sharding/dataset/column_schema.h"
#include "train/data/source.h"
#include "train/data/paged_csv.h"

struct as_log_columns {
    struct as_column_schema stored; /* from `saved` or the plan's data folder; or none */

    /* The label, the dense columns and then the features', as the training log heads them. */
    const char **names;
    size_t count, ndense;

    /* What `save` keeps. Its columns are the features', with their vocabularies if those are
     * stored. */
    struct as_column_schema chosen;
    struct as_pool pool;
};

/* Opens the training log and chooses from it, leaving the windows ready to scan. Their rows then
 * have the cells of `names`. Free the columns whatever happened, and after the windows. */
bool as_log_columns_choose(struct as_log_columns *columns, struct as_paged_csv *log,
                           const struct as_source_options *options,
                           const struct as_observer *observer, struct as_error *err);
/* The same for another log, in which they may stand in another order. */
bool as_log_columns_find(struct as_log_columns *columns, struct as_paged_csv *log, const char *path,
                         const struct as_observer *observer, struct as_error *err);
void as_log_columns_free(struct as_log_columns *columns);

#endif
