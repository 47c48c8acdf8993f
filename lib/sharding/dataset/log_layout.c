/* Finds a click log's header and categorical columns, and recognises Criteo's and RecBole's files.
 */
#include "sharding/dataset/log_layout.h"

#include "core/utf8.h"
#include "sharding/dataset/catalog.h"
#include "sharding/dataset/value_separator.h"

#include <ctype.h>
#include <float.h>
#include <string.h>

/* Criteo's files have a label (except the Kaggle test set), 13 integer features and 26 categorical
 * ones. */
enum { CRITEO_INTEGERS = 13, CRITEO_CATEGORIES = 26 };

bool as_log_check_options(const struct as_log_options *options, struct as_error *err)
{
    struct as_mem_arena arena = {0};
    struct as_list names;
    if (!as_value_separator_check_option(options->value_separator, NULL, err))
        return false;
    if (options->no_header && !options->columns)
        return as_fail(err, AS_USAGE, "--no-header needs --columns, with numbers from 1");
    bool ok =
        !options->columns || as_parse_list(options->columns, "--columns", &arena, &names, err);
    as_mem_arena_clear(&arena);
    return ok || as_mark_usage_error(err);
}

static bool is_hash(const char *cell)
{
    return strlen(cell) == 8 && strspn(cell, "0123456789abcdefABCDEF") == 8;
}

/* Criteo's categories are 8 hex digits each, and few are missing. */
static bool are_criteo_categories(char *const *cells)
{
    int hashes = 0;
    for (int i = 0; i < CRITEO_CATEGORIES; i++)
        hashes += is_hash(cells[i]);
    return 2 * hashes > CRITEO_CATEGORIES;
}

bool as_log_has_criteo_hashes(const struct as_log_layout *layout, char *const *cells)
{
    size_t hashes = 0;
    bool has_letters = false;
    for (size_t c = 0; c < layout->ncolumns; c++) {
        const char *cell = cells[layout->columns[c]];
        hashes += is_hash(cell);
        has_letters |= is_hash(cell) && strspn(cell, "0123456789") < 8;
    }
    return has_letters && 2 * hashes > layout->ncolumns;
}

static bool is_number(const char *cell)
{
    struct as_error ignored;
    return as_cell_real(cell, "", -DBL_MAX, DBL_MAX, &(double){0}, &ignored);
}

/* Returns the number of columns if the row is a Criteo sample, and otherwise 0. A row with no label
 * and a trailing delimiter has as many cells as one with a label, but has a hash where the other
 * has its last integer. */
static size_t criteo_width(const struct as_csv_reader *reader)
{
    const size_t unlabelled_width = CRITEO_INTEGERS + CRITEO_CATEGORIES,
                 filled = as_csv_row_width(reader);
    if (reader->count < unlabelled_width || filled > unlabelled_width + 1)
        return 0;
    const char *boundary_cell = reader->cells[CRITEO_INTEGERS];
    const bool may_be_integer = !is_hash(boundary_cell) || is_number(boundary_cell);
    const bool has_label =
        filled > unlabelled_width || (reader->count > unlabelled_width && may_be_integer);
    const size_t width = unlabelled_width + has_label, numbers = width - CRITEO_CATEGORIES;
    for (size_t i = 0; i < numbers; i++)
        if (*reader->cells[i] && !is_number(reader->cells[i]))
            return are_criteo_categories(reader->cells + numbers) ? width : 0;
    return width;
}

static bool read_headings(struct as_log_layout *layout, const struct as_csv_reader *reader,
                          bool no_header, struct as_error *err)
{
    const size_t criteo = no_header ? 0 : criteo_width(reader);
    const size_t count = no_header ? reader->count : criteo ? criteo : as_csv_row_width(reader);
    layout->has_header = !no_header && !criteo;
    if (!AS_ARENA_NEW(&layout->arena, layout->headings.items, count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        int category = (int)i + 1 + CRITEO_CATEGORIES - (int)count,
            integer = category + CRITEO_INTEGERS;
        char *name = layout->has_header
                         ? as_mem_arena_format(&layout->arena, err, "%s", reader->cells[i])
                     : !criteo      ? as_mem_arena_format(&layout->arena, err, "%zu", i + 1)
                     : category > 0 ? as_mem_arena_format(&layout->arena, err, "C%d", category)
                     : integer > 0  ? as_mem_arena_format(&layout->arena, err, "I%d", integer)
                                    : as_mem_arena_format(&layout->arena, err, "Label");
        if (!(layout->headings.items[layout->headings.count++] = name))
            return false;
    }
    return true;
}

/* Whether a column name is one of the stems followed by a number. */
static bool is_numbered(const char *heading, const char *const *stems)
{
    const int length = (int)strcspn(heading, "0123456789");
    const char *number = heading + length;
    char stem[32];
    if (*number == '\0' || number[strspn(number, "0123456789")] != '\0')
        return false;
    return snprintf(stem, sizeof stem, "%.*s", length, heading) < (int)sizeof stem &&
           as_column_name_in(stem, stems);
}

static bool is_categorical(const char *heading)
{
    static const char *const stems[] = {"c", "cat", "sparse", "categorical_feature", NULL};
    return is_numbered(heading, stems);
}

static const char *const label_names[] = {"label",  "click", "clicked", "is_click",
                                          "target", "y",     NULL};

static bool is_token(const char *heading)
{
    const enum as_column_type type = as_column_type(heading);
    return (type == AS_TOKEN || type == AS_TOKEN_SEQ) && !as_column_name_in(heading, label_names);
}

/* RecBole derives labels from the rating, and orders samples by the timestamp. */
bool as_log_is_dense(const char *heading)
{
    static const char *const stems[] = {"i", "int", "dense", "integer_feature", NULL};
    static const char *const not_features[] = {"rating", "timestamp", NULL};
    return is_numbered(heading, stems) ||
           (as_column_type(heading) == AS_FLOAT && !as_column_name_in(heading, label_names) &&
            !as_column_name_in(heading, not_features));
}

const char *as_log_default_label(const struct as_log_layout *layout)
{
    for (size_t u = 0; label_names[u]; u++) {
        for (size_t i = 0; i < layout->headings.count; i++) {
            bool is_label = as_column_name_equal(layout->headings.items[i], label_names[u]);
            for (size_t c = 0; is_label && c < layout->ncolumns; c++)
                is_label = layout->columns[c] != i;
            if (is_label)
                return label_names[u];
        }
    }
    return NULL;
}

bool as_log_find_column(const struct as_log_layout *layout, const char *name, size_t *position,
                        struct as_error *err)
{
    size_t matches = 0;
    for (int exact = 1; exact >= 0 && matches == 0; exact--) {
        for (size_t i = 0; i < layout->headings.count; i++) {
            const char *heading = layout->headings.items[i];
            if (exact ? strcmp(heading, name) == 0 : as_column_name_equal(heading, name)) {
                matches++;
                *position = i;
            }
        }
    }
    if (matches != 1)
        return as_fail(err, AS_BAD_INPUT, "%s named \"%.80s\"",
                       matches ? "several columns are" : "no column is", name);
    return as_utf8_valid(layout->headings.items[*position]) ||
           as_fail(err, AS_BAD_INPUT, "a column's name is not UTF-8; save the file as UTF-8");
}

static bool add_column(struct as_log_layout *layout, size_t position, struct as_error *err)
{
    const char *name = layout->headings.items[position];
    for (size_t i = 0; i < layout->ncolumns; i++)
        if (strcmp(layout->headings.items[layout->columns[i]], name) == 0)
            return as_fail(err, AS_BAD_INPUT, "the column \"%.80s\" is named twice", name);
    layout->columns[layout->ncolumns++] = position;
    return true;
}

/* Two tables may read one column. */
static void add_listed_columns(struct as_log_layout *layout, const struct as_catalog *list)
{
    struct as_error is_there;
    for (size_t t = 0; t < list->count; t++) {
        const size_t position = as_table_config_find_column(&list->tables[t], layout->headings);
        if (position < layout->headings.count)
            add_column(layout, position, &is_there);
    }
}

static bool choose_columns(struct as_log_layout *layout, const struct as_log_options *options,
                           bool may_be_list, struct as_error *err)
{
    struct as_list names = {0};
    if (options->columns &&
        !as_parse_list(options->columns, "--columns", &layout->arena, &names, err))
        return false;
    if (!AS_ARENA_NEW(&layout->arena, layout->columns, layout->headings.count + names.count, err))
        return false;
    for (size_t i = 0, position = 0; i < names.count; i++)
        if (!as_log_find_column(layout, names.items[i], &position, err) ||
            !add_column(layout, position, err))
            return false;
    if (!options->columns && options->tables)
        add_listed_columns(layout, options->tables);
    const bool is_chosen = layout->ncolumns > 0;
    for (size_t i = 0; !is_chosen && i < layout->headings.count; i++)
        if (is_token(layout->headings.items[i]) && !add_column(layout, i, err))
            return false;
    if (layout->ncolumns > 0)
        return true;
    for (size_t i = 0; i < layout->headings.count; i++)
        if (is_categorical(layout->headings.items[i]) && !add_column(layout, i, err))
            return false;
    return layout->ncolumns == CRITEO_CATEGORIES ||
           as_fail(err, AS_BAD_INPUT, "this is %s name its categorical columns with --columns",
                   may_be_list ? "neither a Criteo log nor a table list "
                                 "(name,rows,dim,pooling_factor); if it is a log,"
                               : "not a Criteo log, so");
}

/* Tries to build the layout with the reader's current row as the log's first. */
static bool try_layout(struct as_log_layout *layout, const struct as_csv_reader *reader,
                       const struct as_log_options *options, bool may_be_list, struct as_error *err)
{
    as_mem_arena_clear(&layout->arena);
    *layout = (struct as_log_layout){.value_separator = options->value_separator};
    return read_headings(layout, reader, options->no_header, err) &&
           choose_columns(layout, options, may_be_list, err);
}

/* Takes the current row for a sample under the earlier header, if it has that header's width and a
 * label in the same place. Otherwise leaves the layout as it is. */
static bool borrow_header(struct as_log_layout *layout, const struct as_csv_reader *reader,
                          const struct as_log_options *options)
{
    struct as_log_layout borrowed = {.headings = options->earlier_headings,
                                     .borrows_header = true,
                                     .value_separator = options->value_separator};
    struct as_error ignored;
    const char *label = options->label ? options->label : as_log_default_label(&borrowed);
    size_t position;
    const bool fits =
        label && as_csv_check_width(reader, borrowed.headings.count, &ignored) &&
        as_log_find_column(&borrowed, label, &position, &ignored) &&
        (*reader->cells[position] ? as_cell_bool(reader->cells[position], "", &(bool){0}, &ignored)
                                  : options->may_lack_labels && as_csv_row_width(reader) > 1) &&
        choose_columns(&borrowed, options, false, &ignored);
    as_mem_arena_clear(fits ? &layout->arena : &borrowed.arena);
    if (fits)
        *layout = borrowed;
    return fits;
}

void as_log_annotate_error(const struct as_log_layout *layout, const struct as_csv_reader *reader,
                           struct as_error *err)
{
    enum { MAX_SHOWN = 12 };
    struct as_strbuf list = {0};
    for (size_t i = 0; i < AS_MIN(layout->headings.count, MAX_SHOWN); i++)
        as_strbuf_printf(&list, "%s\"%.40s\"", i ? ", " : "", layout->headings.items[i]);
    as_error_set(err, err->code, "%s:%" PRId64 ": %s; its columns are %s%s", reader->input->name,
                 reader->line, err->message, as_strbuf_cstr(&list),
                 layout->headings.count > MAX_SHOWN ? " and more" : "");
    as_strbuf_free(&list);
}

static bool is_mostly_filled(const struct as_csv_reader *reader)
{
    size_t filled = 0;
    for (size_t i = 0; i < reader->count; i++)
        filled += *reader->cells[i] != '\0';
    return 2 * filled > reader->count;
}

/* Without a header nothing marks where the samples start, so the user is told of the guess. */
static void warn_of_title(const struct as_csv_reader *reader, int rows,
                          const struct as_observer *observer)
{
    if (rows > 0)
        as_csv_warn_title_skipped(reader, observer);
    else if (as_csv_row_width(reader) == 1 && reader->count > 2)
        as_warn(observer,
                "%s:%" PRId64 ": only the first cell is filled, and the row is taken for a "
                "sample; if it is a title, remove it",
                reader->input->name, reader->line);
}

/* A log's columns may have names like a table list's, but then the options name one of them. */
static bool is_list_header(const struct as_csv_reader *reader, const struct as_log_options *options)
{
    const struct as_list cells = {.items = reader->cells, .count = reader->count};
    bool is_header = !options->columns && as_catalog_is_header(reader);
    for (size_t t = 0; is_header && options->tables && t < options->tables->count; t++)
        is_header = as_table_config_find_column(&options->tables->tables[t], cells) == cells.count;
    return is_header;
}

/* Tries each of the first rows in turn. If none works, the error describes the widest, which is
 * most likely the header. */
bool as_log_find_layout(struct as_log_layout *layout, struct as_csv_reader *reader,
                        const struct as_log_options *options, bool *is_list,
                        const struct as_observer *observer, struct as_error *err)
{
    const bool wants_several_columns =
        !options->no_header && options->columns && strchr(options->columns, ',');
    struct as_error best_error;
    size_t widest = 0;
    *layout = (struct as_log_layout){0};
    reader->observer = observer;
    as_error_set(&best_error, AS_BAD_INPUT, "%s is empty", reader->input->name);
    for (int row = 0; row <= AS_CSV_MAX_TITLE_ROWS; row++) {
        enum as_next next = as_csv_next_row(reader, err);
        if (next == AS_NEXT_FAILED)
            return false;
        if (next == AS_NEXT_END)
            break;
        if (is_list && (*is_list = is_list_header(reader, options)))
            return true;
        /* A row that is no wider than an earlier one may be a sample whose value happens to equal a
         * single requested name. */
        const bool is_wider = reader->count > widest;
        if (!is_wider && !wants_several_columns)
            continue;
        const bool may_borrow = widest < options->earlier_headings.count; /* no header so far */
        if (try_layout(layout, reader, options, is_list != NULL, err) ||
            (may_borrow && borrow_header(layout, reader, options))) {
            if (!layout->has_header)
                warn_of_title(reader, row, observer);
            return true;
        }
        if (is_wider && is_mostly_filled(reader)) {
            widest = reader->count;
            best_error = *err;
            as_log_annotate_error(layout, reader, &best_error);
        }
    }
    *err = best_error;
    return false;
}
