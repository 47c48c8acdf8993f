/* Parses a cell of delimited text as people type it: a name, a number, a time or a boolean.
 * Messages start with `what`, the user's name for the value. */
#ifndef AS_FORMATS_CSV_CELLS_H
#define AS_FORMATS_CSV_CELLS_H

#include "core/observer.h"

/* Like strcasecmp, for UTF-8 in any script. */
int as_utf8_casecmp(const char *a, const char *b);

/* RecBole's headers give each column's type after its name, as in item_id:token. */
enum as_column_type { AS_UNTYPED, AS_TOKEN, AS_TOKEN_SEQ, AS_FLOAT, AS_FLOAT_SEQ };
enum as_column_type as_column_type(const char *name);

/* Whether two column names are equal, ignoring letter case, spaces, punctuation and that type. */
bool as_column_name_equal(const char *a, const char *b);
/* Whether a column name equals, in that sense, any name of a NULL-terminated list. */
bool as_column_name_in(const char *name, const char *const *names);

/* These accept thousands separators and a decimal comma, but fail on an ambiguous number. */
bool as_cell_int(const char *cell, const char *what, int64_t min, int64_t max, int64_t *out,
                 struct as_error *err);
bool as_cell_real(const char *cell, const char *what, double min, double max, double *out,
                  struct as_error *err);
/* Accepts a number, or a date with an optional time and zone, which becomes Unix time. A date like
 * 01/02/2024 is ambiguous, and fails. */
bool as_cell_time(const char *cell, const char *what, double *out, struct as_error *err);
/* Accepts true or false, yes or no, and 1 or 0. */
bool as_cell_bool(const char *cell, const char *what, bool *out, struct as_error *err);

/* The ways in which one column writes its numbers. Alone, 1.234 is a decimal, but the rest of its
 * column may suggest that the point separates thousands. Zero-initialize this, add each cell that
 * as_cell_real accepted, and check it at the end. The check fails if the column also has decimal
 * commas, and warns if all its other numbers are integers. */
struct as_number_styles {
    unsigned seen; /* a bit for each style */
    int64_t line;  /* of the first number like 1.234 */
    char text[9];  /* that number */
};

void as_number_styles_add(struct as_number_styles *spellings, const char *cell, int64_t line);
bool as_number_styles_check(const struct as_number_styles *spellings, const char *file,
                            const char *what, const struct as_observer *observer,
                            struct as_error *err);

#endif
