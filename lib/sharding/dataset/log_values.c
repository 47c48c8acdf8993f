/* Splits categorical cells into values, and hashes them. */
#include "sharding/dataset/log_values.h"

#include "core/random.h"

#include <ctype.h>
#include <string.h>

struct as_cell_values as_cell_values_begin(const char *cell, char separator)
{
    const size_t length = strlen(cell);
    const bool is_bracketed = length >= 2 && cell[0] == '[' && cell[length - 1] == ']';
    if (!separator || !is_bracketed)
        return (struct as_cell_values){.next = cell, .end = cell + length, .separator = separator};
    if (!memchr(cell + 1, separator, length - 2))
        separator = memchr(cell + 1, ',', length - 2) ? ',' : ' ';
    return (struct as_cell_values){
        .next = cell + 1, .end = cell + length - 1, .separator = separator, .in_list = true};
}

/* Consumes the next value, which may be empty. In a list it may be quoted, and may then contain
 * separators. */
static const char *next_value(struct as_cell_values *v, size_t *length)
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
        const char *value = next_value(values, &length);
        if (length > 0) {
            *hash = as_hash_bytes(value, length);
            values->count++;
            return true;
        }
    }
    return false;
}

void as_column_stats_add(struct as_column_stats *stats, const struct as_cell_values *values)
{
    stats->values += values->count;
    stats->has_lists |= values->count > 1;
    stats->has_commas |= values->has_commas;
}

void as_column_stats_warn(const struct as_column_stats *stats, const char *column, char separator,
                          const struct as_observer *observer)
{
    if (stats->has_commas && separator)
        as_warn(observer,
                "column %s has commas inside values; if they separate values, give "
                "--value-separator ,",
                column);
    if (stats->has_lists)
        as_warn(observer,
                "column %s has cells with several values; --value-separator none keeps them whole",
                column);
}
