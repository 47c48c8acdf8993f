/* Reads a table list in CSV or other delimited text. */
#include "sharding/dataset/catalog_fields.h"

#include "sharding/dataset/catalog_totals.h"

#include <string.h>

bool as_catalog_is_header(const struct as_csv_reader *reader)
{
    bool has_rows = false, has_more = false;
    for (size_t i = 0; i < reader->count; i++) {
        const enum as_catalog_field field = as_catalog_field_find(reader->cells[i]);
        if (as_column_type(reader->cells[i]) != AS_UNTYPED)
            return false;
        has_rows |= field == AS_FIELD_ROWS;
        has_more |= field == AS_FIELD_NAME || field == AS_FIELD_DIM ||
                    field == AS_FIELD_POOLING_FACTOR || field == AS_FIELD_POOLING ||
                    field == AS_FIELD_DTYPE || field == AS_FIELD_EMBEDDING_NAME;
    }
    return has_rows && has_more;
}

struct catalog_column {
    const char *name;
    enum as_catalog_field field;
    struct as_number_styles styles;
};

/* A name that starts with # needs quotes, and then no space may follow the #. */
static bool is_comment(const struct as_csv_reader *reader)
{
    const char *first = reader->cells[0];
    return (*first == '#' && (!reader->starts_with_quote || first[1] == ' ')) ||
           strncmp(first, "// ", 3) == 0;
}

/* Markdown and SQL shells draw a line of dashes below the header. */
static bool is_rule(const struct as_csv_reader *reader)
{
    bool has_dashes = false;
    for (char **cell = reader->cells; cell < reader->cells + reader->count; cell++) {
        if ((*cell)[strspn(*cell, "-+: ")] != '\0')
            return false;
        has_dashes |= strstr(*cell, "--") != NULL;
    }
    return has_dashes;
}

static struct as_list_row list_row(const struct as_csv_reader *reader,
                                   const struct catalog_column *columns, size_t count)
{
    struct as_list_row row = {.first = reader->cells[0], .line = reader->line};
    for (size_t i = 0; i < count; i++) {
        const char *cell = i < reader->count ? reader->cells[i] : "";
        row.name = columns[i].field == AS_FIELD_NAME ? cell : row.name;
        row.rows = columns[i].field == AS_FIELD_ROWS ? cell : row.rows;
        row.dim = columns[i].field == AS_FIELD_DIM ? cell : row.dim;
    }
    return row;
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

static bool read_rows(struct as_catalog *catalog, struct as_csv_reader *reader,
                      struct as_list header, struct catalog_column *columns,
                      const struct as_observer *observer, struct as_error *err)
{
    const char *name = reader->input->name;
    struct as_list_totals totals = {0};
    enum as_next next;
    while ((next = as_csv_next_row(reader, err)) == AS_NEXT_ITEM) {
        bool is_table;
        if (is_rule(reader) || as_csv_repeats_header(reader, header))
            continue;
        if (is_comment(reader)) {
            if (!as_csv_is_comment(reader, header.count) && *reader->cells[0] == '#')
                as_warn(observer,
                        "%s:%" PRId64
                        ": skipping a comment; if it is a table, quote its name, with no space "
                        "after the #",
                        name, reader->line);
            continue;
        }
        if (!as_list_totals_classify(&totals, list_row(reader, columns, header.count), &is_table,
                                     err))
            return as_fail_at_row(reader, err);
        if (!is_table) {
            as_warn(observer, "%s:%" PRId64 ": skipping a row of totals", name, reader->line);
            continue;
        }
        if (!as_csv_check_width(reader, header.count, err) ||
            !read_row(catalog, reader, columns, header.count, err))
            return false;
        const struct as_table_config *table = &catalog->tables[catalog->count - 1];
        as_list_totals_add(&totals, table->feature.name, table->rows, table->dim);
    }
    return next == AS_NEXT_END && as_list_totals_finish(&totals, name, observer, err);
}

bool as_catalog_read_csv(struct as_catalog *catalog, struct as_csv_reader *reader,
                         const struct as_observer *observer, struct as_error *err)
{
    const char *name = reader->input->name;
    struct catalog_column *columns;
    struct as_list header;
    uint64_t seen = 0;
    bool has_row = false, has_unknown = false;
    if (!as_csv_copy_row(reader, as_csv_row_width(reader), &catalog->arena, &header, err) ||
        !AS_ARENA_NEW(&catalog->arena, columns, header.count, err))
        return false;
    for (size_t i = 0; i < header.count; i++) {
        const char *cell = header.items[i];
        columns[i] = (struct catalog_column){.name = cell, .field = as_catalog_field_find(cell)};
        if (!check_unique(&columns[i], &seen, err))
            return as_fail_at_row(reader, err);
        if (columns[i].field == AS_FIELD_UNKNOWN || columns[i].field == AS_FIELD_INDEX)
            as_warn(observer, "%s: the column \"%.60s\" is not used", name, cell);
        has_row |= as_column_name_equal(cell, "row");
        has_unknown |= columns[i].field == AS_FIELD_UNKNOWN;
    }
    if (!read_rows(catalog, reader, header, columns, observer, err))
        return false;
    for (size_t i = 0; i < header.count; i++)
        if (!as_number_styles_check(&columns[i].styles, name, columns[i].name, observer, err))
            return false;
    if (has_row && has_unknown && rows_are_line_numbers(catalog))
        return as_fail(err, AS_BAD_INPUT,
                       "%s: the tables' rows count up like line numbers; name the column of their "
                       "sizes \"rows\", and no other \"row\"",
                       name);
    return as_catalog_check(catalog, name, err);
}
