/* Splits categorical cells into values, and hashes them. */
#include "sharding/dataset/log_values.h"

#include "core/number.h"
#include "formats/csv_cells.h"

#include <ctype.h>
#include <string.h>

/* Python's tuples and SQL's arrays are lists only where commas are known to separate values. */
static bool is_list(const char *cell, size_t length, char separator)
{
    if (!separator || length < 2)
        return false;
    const char close = cell[length - 1];
    return (*cell == '[' && close == ']') ||
           (separator == ',' && ((*cell == '(' && close == ')') || (*cell == '{' && close == '}')));
}

struct as_cell_values as_cell_values_begin(const char *cell, char separator)
{
    const size_t length = strlen(cell);
    if (!is_list(cell, length, separator))
        return (struct as_cell_values){.next = cell, .end = cell + length, .separator = separator};
    if (separator == ' ' || !memchr(cell + 1, separator, length - 2))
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
    stop = memchr(stop, v->separator, (size_t)(v->end - stop));
    stop = stop ? stop : v->end;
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

/* A column with missing values becomes 12.0 in pandas, and spreadsheets write 1e6. Digits in groups
 * are refused, since 1,234 may be two ids. */
static bool parse_rounded_id(const char *value, size_t length, uint64_t *id)
{
    char text[64];
    int64_t integer;
    struct as_error ignored;
    if (snprintf(text, sizeof text, "%.*s", (int)length, value) >= (int)sizeof text ||
        strpbrk(text, ", ") ||
        !as_cell_int(text, "", -AS_MAX_EXACT, AS_MAX_EXACT, &integer, &ignored))
        return false;
    *id = (uint64_t)integer;
    return true;
}

/* An id from 2^63 keeps its bits, as it does in a tensor of int64. */
static bool parse_id(const char *value, size_t length, uint64_t *id)
{
    const bool is_negative = *value == '-' && length > 1;
    uint64_t magnitude = 0;
    for (const char *c = value + is_negative; c < value + length; c++) {
        if (*c < '0' || *c > '9')
            return parse_rounded_id(value, length, id);
        if (__builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, *c - '0', &magnitude))
            return false;
    }
    *id = is_negative ? 0 - magnitude : magnitude;
    return true;
}

bool as_cell_values_next(struct as_cell_values *values, struct as_value_key *key)
{
    while (values->next < values->end) {
        size_t length;
        const char *value = next_value(values, &length);
        if (length == 0)
            continue;
        uint64_t id;
        if (!values->has_row_ids) {
            *key = as_value_key(value, length);
        } else if (parse_id(value, length, &id)) {
            *key = as_value_key_of_hash(id);
        } else {
            values->bad_id = value;
            values->bad_length = length;
            return false;
        }
        values->count++;
        return true;
    }
    return false;
}

bool as_cell_values_check(const struct as_cell_values *values, const char *column,
                          struct as_error *err)
{
    return !values->bad_id ||
           as_fail(err, AS_BAD_ID, "\"%.*s\" in column %.80s is not a row number; %s",
                   (int)AS_MIN(values->bad_length, 60), values->bad_id, column,
                   memchr(values->bad_id, ',', values->bad_length)
                       ? "if the commas separate ids, give --value-separator ,"
                       : "a column of other values must be left out of as-import's --row-ids");
}

void as_column_stats_add(struct as_column_stats *stats, const struct as_cell_values *values)
{
    stats->values += values->count;
    stats->has_lists |= values->count > 1 && !values->has_row_ids;
}

void as_column_stats_warn(const struct as_column_stats *stats, const char *column,
                          const struct as_value_separator *separator,
                          const struct as_observer *observer)
{
    if (stats->has_lists && separator->state != AS_SEPARATOR_STATED)
        as_warn(observer,
                "column %s has cells with several values; --value-separator none keeps them whole",
                column);
}
