/* What one cell of delimited text says, as people type it: a name, a number, or yes or no. Messages
 * start with `what`, the user's name for the value. */
#ifndef AS_FORMATS_CSV_CELLS_H
#define AS_FORMATS_CSV_CELLS_H

#include "core/observer.h"

/* As strcasecmp, for UTF-8 in any script. */
int as_utf8_casecmp(const char *a, const char *b);
/* Whether two column names are alike but for letter case, spaces and punctuation. */
bool as_column_name_equal(const char *a, const char *b);
/* The same, for any of a list of names that ends with NULL. */
bool as_column_name_in(const char *heading, const char *const *names);

/* With thousands separators or a decimal comma, unless that leaves two readings. */
bool as_cell_int(const char *cell, const char *what, int64_t min, int64_t max, int64_t *out,
                 struct as_error *err);
bool as_cell_real(const char *cell, const char *what, double min, double max, double *out,
                  struct as_error *err);
/* True or false, yes or no, 1 or 0. */
bool as_cell_bool(const char *cell, const char *what, bool *out, struct as_error *err);

/* By itself, 1.234 is a decimal. The rest of its column may say otherwise. Zero one of these, note
 * each cell that as_cell_real has taken, and check at the end: that fails if there were decimal
 * commas too, and gives a notice if all else was whole. */
struct as_number_styles {
    unsigned met;
    int64_t line; /* of the first such number, */
    char text[9]; /* and the number */
};

void as_number_styles_add(struct as_number_styles *spellings, const char *cell, int64_t line);
bool as_number_styles_check(const struct as_number_styles *spellings, const char *file, const char *what,
                        const struct as_observer *observer, struct as_error *err);

#endif
