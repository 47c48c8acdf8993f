/* Reading a table list in delimited text. */
#include "sharding/dataset/catalog_fields.h"

#include "core/number.h"

#include <string.h>

bool as_catalog_is_header(const struct as_csv_reader *reader)
{
    uint32_t seen = 0;
    for (size_t i = 0; i < reader->count; i++)
        seen |= 1U << as_catalog_field_find(reader->cells[i]);
    return seen & 1U << AS_FIELD_ROWS &&
           seen & (1U << AS_FIELD_NAME | 1U << AS_FIELD_DIM | 1U << AS_FIELD_POOLING_FACTOR |
                   1U << AS_FIELD_POOLING);
}

struct column {
    const char *heading;
    enum as_catalog_field field;
    struct as_number_styles spellings;
};

/* A spreadsheet's row of totals: so named, with the sum of the rows above. */
static bool is_total(const struct as_catalog *catalog, const struct as_csv_reader *reader,
                     const struct column *columns, size_t count)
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
        sum += catalog->listings[i].rows;
    for (size_t i = 0; i < count; i++)
        if (columns[i].field == AS_FIELD_ROWS)
            as_cell_int(reader->cells[i], "", 0, AS_MAX_EXACT, &stated, &ignored);
    return catalog->count > 1 && stated == sum;
}

static bool read_row(struct as_catalog *catalog, const struct as_csv_reader *reader,
                     struct column *columns, size_t count, struct as_error *err)
{
    uint32_t seen = 0;
    const struct as_table_config *listing = as_catalog_add(catalog, NULL, err);
    bool ok = listing != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        const enum as_catalog_field field = columns[i].field;
        ok = as_catalog_field_set(catalog, field, columns[i].heading, reader->cells[i], &seen, err);
        /* Where points part thousands, commas do not part cells. */
        if ((field == AS_FIELD_POOLING_FACTOR || field == AS_FIELD_POOLING) &&
            reader->delimiter != ',')
            as_number_styles_add(&columns[i].spellings, reader->cells[i], reader->line);
    }
    return (ok && as_table_config_check(listing, err)) || as_fail_at_row(reader, err);
}

/* A column named "row" may number the lines, and not give the tables' sizes. */
static bool rows_count_up(const struct as_catalog *catalog)
{
    bool counts_up = catalog->count > 1 && catalog->listings[0].rows <= 2;
    for (size_t i = 1; counts_up && i < catalog->count; i++)
        counts_up = catalog->listings[i].rows == catalog->listings[i - 1].rows + 1;
    return counts_up;
}

/* What a column named "pooling" holds shows only in its cells. */
static bool check_unique(const struct column *column, uint32_t *seen, struct as_error *err)
{
    return column->field == AS_FIELD_POOLING ||
           as_catalog_field_mark_seen(column->field, column->heading, seen, err);
}

bool as_catalog_read_csv(struct as_catalog *catalog, struct as_csv_reader *reader,
                          const struct as_observer *observer, struct as_error *err)
{
    const char *name = reader->input->name;
    struct column *columns;
    uint32_t seen = 0;
    const size_t count = as_csv_row_width(reader);
    if (!AS_POOL_NEW(&catalog->pool, columns, count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        const char *cell = reader->cells[i];
        columns[i] = (struct column){as_pool_copy(&catalog->pool, cell, strlen(cell), err),
                                     as_catalog_field_find(cell)};
        if (!columns[i].heading || !check_unique(&columns[i], &seen, err))
            return as_fail_at_row(reader, err);
        if (columns[i].field == AS_FIELD_UNKNOWN || columns[i].field == AS_FIELD_INDEX)
            as_notice(observer, "%s: the column \"%.60s\" is not used", name, cell);
    }

    enum as_next next;
    while ((next = as_csv_next_row(reader, err)) == AS_NEXT_ITEM) {
        if (!as_csv_check_width(reader, count, err))
            return false;
        if (is_total(catalog, reader, columns, count))
            as_notice(observer, "%s:%" PRId64 ": passing over a row of totals", name, reader->line);
        else if (!read_row(catalog, reader, columns, count, err))
            return false;
    }
    for (size_t i = 0; next == AS_NEXT_END && i < count; i++)
        if (!as_number_styles_check(&columns[i].spellings, name, columns[i].heading, observer, err))
            return false;
    if (next == AS_NEXT_END && rows_count_up(catalog))
        as_notice(observer,
                  "%s: the tables' rows count up like line numbers; if that is what they are, "
                  "remove that column and name the sizes \"rows\"",
                  name);
    return next == AS_NEXT_END && as_catalog_check(catalog, name, err);
}
