/* Fits the mapping from a click log's values to table rows, while the logs are scanned.
 *
 * Without a stored mapping, each table gets a vocabulary of the training log. A data folder's
 * mapping is kept for the tables whose values it all knows. The others are mapped afresh, and may
 * need more rows than were planned. Nothing changes under loaded weights.
 *
 *     as_log_mapping_begin(&mapping, &columns, options, observer, err);
 *     for the training log, and then any other:
 *         as_log_mapping_add(&mapping, feature, cell, log, &values, err);  // for each cell
 *         as_log_mapping_end_log(&mapping, log, is_positional, observer, err);
 *     as_log_mapping_free(&mapping);  // after a failure too
 */
#ifndef AS_TRAIN_DATA_LOG_MAPPING_H
#define AS_TRAIN_DATA_LOG_MAPPING_H

#include "sharding/dataset/log_values.h"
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
/* Takes a cell of the log's latest row, which may show its column's separator. `values` is left at
 * its end. */
bool as_log_mapping_add(struct as_log_mapping *mapping, size_t feature, const char *cell,
                        const struct as_paged_csv *log, struct as_cell_values *values,
                        struct as_error *err);
/* Does the same for a final mapping, but splits only the cells that its checks need. */
bool as_log_mapping_check(struct as_log_mapping *mapping, size_t feature, const char *cell,
                          const struct as_paged_csv *log, struct as_error *err);
/* Warns of a column whose values are mostly unknown. It fails if a separator is unclear, or if the
 * log has no header and a column has the values of another. */
bool as_log_mapping_end_log(struct as_log_mapping *mapping, const struct as_paged_csv *log,
                            bool is_positional, const struct as_observer *observer,
                            struct as_error *err);
/* The rows that a table needs, which are at least those that were planned. */
int64_t as_log_mapping_rows(const struct as_log_mapping *mapping, size_t table);
/* Emits the members that describe the columns in a start record. */
void as_log_mapping_summarize(const struct as_log_mapping *mapping, struct as_strbuf *summary);
void as_log_mapping_free(struct as_log_mapping *mapping);

/* This is in click_log_source.c. */
struct as_log_mapping *as_click_log_mapping(struct as_source *click_log_source);

#endif
