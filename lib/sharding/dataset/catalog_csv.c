/* Reads a table list in CSV or other delimited text. */
#include "sharding/dataset/catalog_fields.h"

#include "core/number.h"

#include <string.h>

bool as_catalog_is_header(const struct as_csv_reader *reader)
{
    bool has_rows = false, has_more = false;
    for (size_t i = 0; i < reader->count; i++) {
        const enum as_catalog_field field = as_catalog_field_find(reader->cells[i]);
        has_rows |= field == AS_FIELD_ROWS;
        has_more |= field == AS_FIELD_NAME || field == AS_FIELD_DIM ||
                    field == AS_FIELD_POOLING_FACTOR || field == AS_FIELD_POOLING;
    }
    return has_rows && has_more;
}

struct catalog_column {
    const char *name;
    enum as_catalog_field field;
    struct as_number_styles styles;
};

/* Whether this is a spreadsheet's row of totals: it has such a name, and its rows are the sum of
 * those above. */
static bool is_totals_row(const struct as_catalog *catalog, const struct as_csv_reader *reader,
                          const struct catalog_column *columns, size_t count)
{
    static const char *const names[] = {"total", "totals", "grand total", "sum", NULL};
    struct as_error ignored;
    int64_t sum = 0, stated = -1;
    bool is_named = as_column_name_in(reader->cells[0], names);
    for (size_t i = 0; i < count; i++)
        is_named |= columns[i].field == AS_FIELD_NAME && as_column_name_in(reader->cells[i], names);
    if (!is_named)
        return false;
    for (size_t i = 0; i < catalog->count; i++)
        sum += catalog->tables[i].rows;
    for (size_t i = 0; i < count; i++)
        if (columns[i].field == AS_FIELD_ROWS)
            as_cell_int(reader->cells[i], "", 0, AS_MAX_EXACT, &stated, &ignored);
    return catalog->count > 1 && stated == sum;
}

static bool read_row(struct as_catalog *catalog, const struct as_csv_reader *reader,
                     struct catalog_column *columns, size_t count, struct as_error *err)
{
    uint64_t seen = 0;
    bool ok = as_catalog_add(catalog, NULL, err) != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        const enum as_catalog_field field = columns[i].field;
        ok = as_catalog_field_set(catalog, field, columns[i].name, reader->cells[i], &seen, err);
        /* A locale that separates thousands with points does not delimit cells with commas. */
        if ((field == AS_FIELD_POOLING_FACTOR || field == AS_FIELD_POOLING) &&
            reader->delimiter != ',')
            as_number_styles_add(&columns[i].styles, reader->cells[i], reader->line);
    }
    return (ok && as_catalog_check_last(catalog, err)) || as_fail_at_row(reader, err);
}

/* A column named "row" may hold line numbers rather than table sizes. */
static bool rows_are_line_numbers(const struct as_catalog *catalog)
{
    bool counts_up = catalog->count > 1 && catalog->tables[0].rows <= 2;
    for (size_t i = 1; counts_up && i < catalog->count; i++)
        counts_up = catalog->tables[i].rows == catalog->tables[i - 1].rows + 1;
    return counts_up;
}

/* A column named "pooling" may hold the mode or the pooling factor, which only its cells show. */
static bool check_unique(const struct catalog_column *column, uint64_t *seen, struct as_error *err)
{
    return column->field == AS_FIELD_POOLING ||
           as_catalog_field_mark_seen(column->field, column->name, seen, err);
}

bool as_catalog_read_csv(struct as_catalog *catalog, struct as_csv_reader *reader,
                         const struct as_observer *observer, struct as_error *err)
{
    const char *name = reader->input->name;
    struct catalog_column *columns;
    uint64_t seen = 0;
    const size_t count = as_csv_row_width(reader);
    if (!AS_ARENA_NEW(&catalog->arena, columns, count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        const char *cell = reader->cells[i];
        columns[i] = (struct catalog_column){
            .name = as_mem_arena_copy(&catalog->arena, cell, strlen(cell), err),
            .field = as_catalog_field_find(cell),
        };
        if (!columns[i].name || !check_unique(&columns[i], &seen, err))
            return as_fail_at_row(reader, err);
        if (columns[i].field == AS_FIELD_UNKNOWN || columns[i].field == AS_FIELD_INDEX)
            as_warn(observer, "%s: the column \"%.60s\" is not used", name, cell);
    }

    enum as_next next;
    while ((next = as_csv_next_row(reader, err)) == AS_NEXT_ITEM) {
        if (!as_csv_check_width(reader, count, err))
            return false;
        if (is_totals_row(catalog, reader, columns, count))
            as_warn(observer, "%s:%" PRId64 ": skipping a row of totals", name, reader->line);
        else if (!read_row(catalog, reader, columns, count, err))
            return false;
    }
    if (next != AS_NEXT_END)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!as_number_styles_check(&columns[i].styles, name, columns[i].name, observer, err))
            return false;
    if (rows_are_line_numbers(catalog))
        as_warn(observer,
                "%s: the tables' rows count up like line numbers; if that is what they are, "
                "remove that column and name the sizes \"rows\"",
                name);
    return as_catalog_check(catalog, name, err);
}
