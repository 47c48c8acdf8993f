/* The values in a categorical cell of a click log. */
#ifndef AS_SHARDING_DATASET_LOG_VALUES_H
#define AS_SHARDING_DATASET_LOG_VALUES_H

#include "core/observer.h"

/* A cell holds nothing, one value, values between separators, or a list as Python prints one.
 *
 *     struct as_cell_values values = as_cell_values_begin(cell, layout->separator);
 *     for (uint64_t hash; as_cell_values_next(&values, &hash);)
 */
struct as_cell_values {
    const char *next, *end;
    char separator;
    bool in_list;
    bool has_commas; /* in some value so far, outside a list */
    uint32_t count;  /* so far */
};

struct as_cell_values as_cell_values_begin(const char *cell, char separator);
/* A value is known by as_hash_bytes of its text, without quotes or outer spaces. */
bool as_cell_values_next(struct as_cell_values *values, uint64_t *hash);

/* What a column's cells have held. */
struct as_column_stats {
    int64_t values;
    bool has_lists, has_commas;
};

/* Counts a cell that was read to its end. */
void as_column_stats_add(struct as_column_stats *tally, const struct as_cell_values *values);
/* Points out what suggests another --value-separator. */
void as_column_stats_warn(const struct as_column_stats *tally, const char *column, char separator,
                     const struct as_observer *observer);

#endif
