/* Splits a categorical cell of a click log into its values. */
#ifndef AS_SHARDING_DATASET_LOG_VALUES_H
#define AS_SHARDING_DATASET_LOG_VALUES_H

#include "core/observer.h"
#include "sharding/dataset/value_key.h"
#include "sharding/dataset/value_separator.h"

/* An iterator over a cell, which holds nothing, one value, values between separators, or a list as
 * Python prints one.
 *
 *     struct as_cell_values values = as_cell_values_begin(cell, separator.mark);
 *     for (struct as_value_key key; as_cell_values_next(&values, &key);)
 *         use(as_vocabulary_row(vocabulary, key));
 */
struct as_cell_values {
    const char *next, *end;
    char separator;
    bool has_row_ids; /* the caller may set this before the first value */
    bool in_list;
    const char *bad_id; /* the value that ended the iteration by not being an integer, or NULL */
    size_t bad_length;
    uint32_t count; /* values returned so far */
};

struct as_cell_values as_cell_values_begin(const char *cell, char separator);
/* Gives the key of the next value, without its quotes or surrounding spaces. With has_row_ids the
 * key holds the bits of the integer instead, and the caller must check the values at their end. */
bool as_cell_values_next(struct as_cell_values *values, struct as_value_key *key);
bool as_cell_values_check(const struct as_cell_values *values, const char *column,
                          struct as_error *err);

/* Statistics over the cells of one column. */
struct as_column_stats {
    int64_t values;
    bool has_lists;
};

/* Adds a cell whose iterator has reached its end. */
void as_column_stats_add(struct as_column_stats *stats, const struct as_cell_values *values);
/* Says so if cells were split at a separator that nothing stated. */
void as_column_stats_warn(const struct as_column_stats *stats, const char *column,
                          const struct as_value_separator *separator,
                          const struct as_observer *observer);

#endif
