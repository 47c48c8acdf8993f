/* Splits a categorical cell of a click log into its values. */
#ifndef AS_SHARDING_DATASET_LOG_VALUES_H
#define AS_SHARDING_DATASET_LOG_VALUES_H

#include "core/observer.h"

/* An iterator over a cell, which holds nothing, one value, values between separators, or a list as
 * Python prints one.
 *
 *     struct as_cell_values values = as_cell_values_begin(cell, layout->separator);
 *     for (uint64_t hash; as_cell_values_next(&values, &hash);)
 *         use(hash);
 */
struct as_cell_values {
    const char *next, *end;
    char separator;
    bool has_row_ids; /* the caller may set this before the first value */
    bool in_list;
    const char *bad_id; /* the value that ended the iteration by not being an integer, or NULL */
    size_t bad_length;
    bool has_commas; /* some value so far, outside a list, has a comma */
    uint32_t count;  /* values returned so far */
};

struct as_cell_values as_cell_values_begin(const char *cell, char separator);
/* Gives as_hash_bytes of the next value, without its quotes or surrounding spaces. With has_row_ids
 * it gives the bits of the integer instead, and the caller must check the values at their end. */
bool as_cell_values_next(struct as_cell_values *values, uint64_t *hash);
bool as_cell_values_check(const struct as_cell_values *values, const char *column,
                          struct as_error *err);

/* Statistics over the cells of one column. */
struct as_column_stats {
    int64_t values;
    bool has_lists, has_commas;
};

/* Adds a cell whose iterator has reached its end. */
void as_column_stats_add(struct as_column_stats *stats, const struct as_cell_values *values);
/* Warns if the column suggests a different --value-separator. */
void as_column_stats_warn(const struct as_column_stats *stats, const char *column, char separator,
                          const struct as_observer *observer);

#endif
