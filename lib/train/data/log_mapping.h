/* Fits the mapping from a click log's values to table rows, while the logs are scanned.
 *
 * Without a stored mapping, each table gets a vocabulary of the training log. A data folder's
 * mapping is kept for the tables whose values it all knows. The others are mapped afresh, and may
 * need more rows than were planned. Nothing changes under loaded weights.
 *
 *     as_log_mapping_begin(&mapping, &columns, options, observer, err);
 *     for the training log, and then any other:
 *         as_log_mapping_add(&mapping, feature, key, row, err);  // for each value
 *         as_log_mapping_end_log(&mapping, path, is_positional, observer, err);
 *     as_log_mapping_free(&mapping);                             // after a failure too
 */
#ifndef AS_TRAIN_DATA_LOG_MAPPING_H
#define AS_TRAIN_DATA_LOG_MAPPING_H

#include "train/data/log_columns.h"

struct as_log_mapping {
    struct as_log_columns *columns; /* whose chosen columns receive the vocabularies */
    struct as_mapped_table *tables;
    struct as_mapped_feature *features;
    size_t ntables;
    bool is_final;        /* the training log has ended */
    bool is_fresh;        /* some table's vocabulary is not a stored one */
    int64_t mapped_bytes; /* of stored vocabularies, which are mostly not yet resident */
};

bool as_log_mapping_begin(struct as_log_mapping *mapping, struct as_log_columns *columns,
                          const struct as_source_options *options,
                          const struct as_observer *observer, struct as_error *err);
/* `row` counts the log's rows from 1. */
bool as_log_mapping_add(struct as_log_mapping *mapping, size_t feature, struct as_value_key key,
                        int64_t row, struct as_error *err);
/* Warns of a column whose values are mostly unknown. If the log has no header and they belong to
 * another column, it fails. */
bool as_log_mapping_end_log(struct as_log_mapping *mapping, const char *path, bool is_positional,
                            const struct as_observer *observer, struct as_error *err);
/* The rows that a table needs, which are at least those that were planned. */
int64_t as_log_mapping_rows(const struct as_log_mapping *mapping, size_t table);
void as_log_mapping_free(struct as_log_mapping *mapping);

#endif
