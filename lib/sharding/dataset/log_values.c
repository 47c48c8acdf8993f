/* Splits categorical cells into values, and hashes them. */
#include "sharding/dataset/log_values.h"

#include "core/names.h"
#include "core/number.h"
#include "core/random.h"
#include "formats/csv_cells.h"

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

bool as_cell_values_next(struct as_cell_values *values, uint64_t *hash)
{
    while (values->next < values->end) {
        size_t length;
        const char *value = next_value(values, &length);
        if (length == 0)
            continue;
        if (!values->has_row_ids) {
            *hash = as_hash_bytes(value, length);
        } else if (!parse_id(value, length, hash)) {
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
                   values->has_commas
                       ? "if the commas separate ids, give --value-separator ,"
                       : "a column of other values must be left out of as-import's --row-ids");
}

void as_column_stats_add(struct as_column_stats *stats, const struct as_cell_values *values)
{
    stats->values += values->count;
    stats->has_lists |= values->count > 1 && !values->has_row_ids;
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
    if (stats->has_lists && !(observer && as_name_is_among("value-separator", observer->options)))
        as_warn(observer,
                "column %s has cells with several values; --value-separator none keeps them whole",
                column);
}
