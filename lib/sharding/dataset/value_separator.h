/* Decides what separates the values within the cells of one column of a click log.
 *
 * --value-separator, a stored mapping or a RecBole header may state it. Otherwise the cells show
 * it, in the same pass that reads them:
 *
 *     struct as_value_separator separator = as_value_separator_choose(option, name, NULL);
 *     for each cell:
 *         as_value_separator_detect(&separator, cell, line);
 *         ... as_cell_values_begin(cell, separator.mark) ...
 *     as_value_separator_check(&separator, file, name, err);
 *
 * The mark changes at most once, and only to a character that no earlier cell had. So every cell
 * was split as the final mark splits it. */
#ifndef AS_SHARDING_DATASET_VALUE_SEPARATOR_H
#define AS_SHARDING_DATASET_VALUE_SEPARATOR_H

#include "core/names.h"

#define AS_DEFAULT_SEPARATOR '|'

enum as_separator_state {
    AS_SEPARATOR_STATED,
    AS_SEPARATOR_OPEN,   /* no cell has looked like a list, and the mark is the default */
    AS_SEPARATOR_LIKELY, /* some cell may be a list */
    AS_SEPARATOR_SHOWN,  /* some cell can only be one */
};

struct as_value_separator {
    char mark; /* NUL keeps cells whole */
    enum as_separator_state state;

    unsigned passed;   /* a bit for each possible mark that a cell had, and was not split at */
    bool has_conflict; /* some cell contradicts the mark */
    struct {
        char text[41], mark;
        int64_t line;
    } unclear; /* that cell, or else the first that could be read in two ways */
};

/* Checks the syntax of --value-separator, which may be NULL, and unless `columns` is NULL, that it
 * names only those. */
bool as_value_separator_check_option(const char *option, const struct as_list *columns,
                                     struct as_error *err);

/* Takes a column's separator from a valid option, else from `stored` unless that is NULL, else from
 * the type in its name. With a NULL name, it is that of the columns that the option does not
 * name. */
struct as_value_separator as_value_separator_choose(const char *option, const char *column,
                                                    const struct as_value_separator *stored);

void as_value_separator_detect(struct as_value_separator *separator, const char *cell,
                               int64_t line);
/* After the last cell of a file, fails if the cells leave the separator unclear. */
bool as_value_separator_check(const struct as_value_separator *separator, const char *file,
                              const char *column, struct as_error *err);

#endif
