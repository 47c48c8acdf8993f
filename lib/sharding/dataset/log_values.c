#include "sharding/dataset/log_values.h"

#include "core/random.h"

#include <ctype.h>
#include <string.h>

struct as_cell_values as_cell_values_begin(const char *cell, char separator)
{
    const size_t length = strlen(cell);
    if (!separator || length < 2 || cell[0] != '[' || cell[length - 1] != ']')
        return (struct as_cell_values){cell, cell + length, separator};
    if (!memchr(cell + 1, separator, length - 2))
        separator = memchr(cell + 1, ',', length - 2) ? ',' : ' ';
    return (struct as_cell_values){cell + 1, cell + length - 1, separator, .in_list = true};
}

/* Cuts the next value, which may be empty, off the front. In a list it may be quoted, separators
 * and all. */
static const char *cut_value(struct as_cell_values *v, size_t *length)
{
    const char *first = v->next, *close = NULL;
    while (first < v->end && *first == ' ')
        first++;
    if (v->in_list && first < v->end && (*first == '"' || *first == '\''))
        close = memchr(first + 1, *first, (size_t)(v->end - first - 1));
    const char *stop = close ? close + 1 : first;
    for (; stop < v->end && *stop != v->separator; stop++)
        v->has_commas |= *stop == ',' && !v->in_list;
    v->next = stop + (stop < v->end);
    if (close) {
        *length = (size_t)(close - first - 1);
        return first + 1;
    }
    while (first < stop && isspace((unsigned char)*first))
        first++;
    while (stop > first && isspace((unsigned char)stop[-1]))
        stop--;
    *length = (size_t)(stop - first);
    return first;
}

bool as_cell_values_next(struct as_cell_values *values, uint64_t *hash)
{
    while (values->next < values->end) {
        size_t length;
        const char *value = cut_value(values, &length);
        if (length > 0) {
            *hash = as_hash_bytes(value, length);
            values->count++;
            return true;
        }
    }
    return false;
}

void as_column_stats_add(struct as_column_stats *tally, const struct as_cell_values *values)
{
    tally->values += values->count;
    tally->has_lists |= values->count > 1;
    tally->has_commas |= values->has_commas;
}

void as_column_stats_warn(const struct as_column_stats *tally, const char *column, char separator,
                     const struct as_observer *observer)
{
    if (tally->has_commas && separator)
        as_notice(observer,
                  "column %s has commas inside values; if they part several, give "
                  "--value-separator ,",
                  column);
    if (tally->has_lists)
        as_notice(
            observer,
            "column %s has cells with several values; --value-separator none keeps them whole",
            column);
}
