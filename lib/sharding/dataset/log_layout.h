/* Finds the layout of a click log: where it starts, what its columns are called, and which of them
 * are categorical. as-import and as-run both use it. */
#ifndef AS_SHARDING_DATASET_LOG_LAYOUT_H
#define AS_SHARDING_DATASET_LOG_LAYOUT_H

#include "core/names.h"
#include "core/observer.h"
#include "formats/csv.h"

struct as_log_options {
    const char *columns;             /* comma-separated names; NULL for Criteo's */
    const char *value_separator;     /* see value_separator.h */
    const struct as_catalog *tables; /* or NULL; without `columns`, their names choose them */
    bool no_header;                  /* columns are named 1, 2, ... */

    /* The header of an earlier log, which a log without one borrows, and the name of its label if
     * that is not the default. */
    struct as_list earlier_headings;
    const char *label;
    bool may_lack_labels; /* so the first sample's may be empty */
};

/* Its failures are usage errors. */
bool as_log_check_options(const struct as_log_options *options, struct as_error *err);

struct as_log_layout {
    struct as_list headings; /* column names; generated if there is no header */
    bool has_header, borrows_header;
    size_t *columns; /* the positions of the categorical columns */
    size_t ncolumns;
    const char *value_separator; /* the option */
    struct as_mem_arena arena;
};

/* Skips any title, and leaves the reader at the header or, if there is none, at the first sample.
 * If `is_list` is not NULL, the header of a table list is accepted too; *is_list is then true and
 * the layout is not set. Clear the layout's arena even after a failure. */
bool as_log_find_layout(struct as_log_layout *layout, struct as_csv_reader *reader,
                        const struct as_log_options *options, bool *is_list,
                        const struct as_observer *observer, struct as_error *err);

/* Prefers an exact match. If there is none, letter case and punctuation are ignored. */
bool as_log_find_column(const struct as_log_layout *layout, const char *name, size_t *position,
                        struct as_error *err);

/* Whether a sample's categorical cells are Criteo's original ones, which are hexadecimal. */
bool as_log_has_criteo_hashes(const struct as_log_layout *layout, char *const *cells);

/* Whether a column is named like Criteo's dense features, such as I1 or int_0, or is a feature of
 * RecBole's type float. */
bool as_log_is_dense(const char *heading);
/* Returns the first common label name, such as "label" or "click", that a non-categorical column
 * has, or NULL. */
const char *as_log_default_label(const struct as_log_layout *layout);

/* Adds the file, the line and the log's column names to an error about its columns. */
void as_log_annotate_error(const struct as_log_layout *layout, const struct as_csv_reader *reader,
                           struct as_error *err);

#endif
