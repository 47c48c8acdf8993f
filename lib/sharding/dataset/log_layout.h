/* How a click log is laid out: where it starts, what its columns are called, and which of them are
 * categorical. as-import and as-run both read logs this way. */
#ifndef AS_SHARDING_DATASET_LOG_LAYOUT_H
#define AS_SHARDING_DATASET_LOG_LAYOUT_H

#include "core/names.h"
#include "core/observer.h"
#include "formats/csv.h"

struct as_log_options {
    const char *columns;         /* names with commas between; NULL for Criteo's */
    const char *value_separator; /* between the values of one cell; NULL for |, or "none" */
    bool no_header;              /* columns are named 1, 2, ... */
};

/* Its failures are usage errors. */
bool as_log_check_options(const struct as_log_options *options, struct as_error *err);

struct as_log_layout {
    struct as_list headings; /* made up, where there is no header */
    bool has_header;
    size_t *columns; /* the positions of the categorical ones */
    size_t ncolumns;
    char separator; /* between values; NUL keeps cells whole */
    struct as_pool pool;
};

/* Reads past any title, and leaves the reader on the header or, if there is none, the first sample.
 * With `is_list` the header of a table list will do too, and then there is no layout. Clear the
 * layout's pool whatever happened. */
bool as_log_find_layout(struct as_log_layout *layout, struct as_csv_reader *reader,
                        const struct as_log_options *options, bool *is_list,
                        const struct as_observer *observer, struct as_error *err);

/* Exact matches count first; failing those, letter case and punctuation are overlooked. */
bool as_log_find_column(const struct as_log_layout *layout, const char *name, size_t *position,
                        struct as_error *err);

/* Whether a heading is like those of Criteo's integers: I1, or int_0. */
bool as_log_is_dense(const char *heading);
/* The usual name for a label that some column has, other than a categorical one; or NULL. */
const char *as_log_default_label(const struct as_log_layout *layout);

/* Adds the reader's place and the log's headings to a message about its columns. */
void as_log_annotate_error(const struct as_log_layout *layout, const struct as_csv_reader *reader,
                    struct as_error *err);

#endif
