/* Recognises the columns of ratings by --columns, by a header, or by the first row's values. */
#include "train/data/ratings_layout.h"

#include "core/number.h"

#include <float.h>
#include <string.h>

enum { USER = AS_RATING_USER, ITEM, TIME, VALUE, LABEL };
enum { MOVIELENS_WIDTH = 4 }; /* user, item, rating and time */

#define DIGITS "0123456789"
#define LEAST_UNIX_TIME 1e8

struct column_list {
    struct as_list names;
    bool is_numbered;
};

struct layout_finder {
    struct as_ratings_layout *layout;
    struct as_csv_reader *reader;
    const struct as_rating_visitor *visitor;
    struct column_list given, saved; /* at most one has names */
    size_t usual_width;              /* of the file's rows, which a title need not have */
};

static bool is_scoring(const struct layout_finder *f)
{
    return f->visitor->needs != AS_NEEDS_RATINGS;
}

static bool is_number(const char *cell, double *value)
{
    struct as_error ignored;
    return as_cell_real(cell, "", -DBL_MAX, DBL_MAX, value, &ignored);
}

static bool is_time(const char *cell, double *time)
{
    struct as_error ignored;
    return as_cell_time(cell, "", time, &ignored);
}

static bool is_date(const char *cell)
{
    return !is_number(cell, &(double){0}) && is_time(cell, &(double){0});
}

static bool is_date_or_unix_time(const char *cell)
{
    double time;
    return is_date(cell) || (is_number(cell, &time) && time >= LEAST_UNIX_TIME);
}

static void set_positions(struct as_ratings_layout *layout, size_t value, size_t time)
{
    const size_t positions[] = {
        [USER] = 0, [ITEM] = 1, [TIME] = time, [VALUE] = value, [LABEL] = AS_NO_COLUMN};
    memcpy(layout->positions, positions, sizeof positions);
}

/* With a header */

/* If several columns match, the name that comes first in the list wins. */
static size_t find_column(const struct as_csv_reader *reader, const char *const *names)
{
    for (; *names; names++)
        for (size_t i = 0; i < reader->count; i++)
            if (as_column_name_equal(reader->cells[i], *names))
                return i;
    return AS_NO_COLUMN;
}

static bool is_header(const struct layout_finder *f, const struct column_list *columns)
{
    static const char *const names[AS_RATING_FIELDS][20] = {
        [USER] = {"user_id", "user", "uid", "customer_id", "reviewer_id", "visitor_id"},
        [ITEM] = {"movie_id", "item_id", "movie", "item", "iid", "product_id", "asin",
                  "parent_asin", "business_id", "book_id", "isbn", "anime_id", "article_id",
                  "song_id", "track_id", "video_id", "artist_id"},
        [TIME] = {"timestamp", "time", "unix_time", "rating_timestamp", "ts", "unix_review_time",
                  "datetime", "date", "event_time", "created_at"},
        [VALUE] = {"rating"},
        [LABEL] = {"label", "click", "clicked", "is_click"},
    };
    size_t *positions = f->layout->positions;
    for (size_t field = 0; field < AS_RATING_FIELDS; field++)
        positions[field] = find_column(f->reader, names[field]);
    if (positions[VALUE] != AS_NO_COLUMN)
        positions[LABEL] = AS_NO_COLUMN;
    for (size_t field = 0; columns->names.count > 0 && field <= TIME; field++) {
        const char *name = field < columns->names.count ? columns->names.items[field] : NULL;
        positions[field] = find_column(f->reader, (const char *[]){name, NULL});
        if (name && positions[field] == AS_NO_COLUMN && columns == &f->given)
            return false;
    }
    return !columns->is_numbered && positions[USER] != AS_NO_COLUMN &&
           (positions[ITEM] != AS_NO_COLUMN ||
            (f->visitor->needs == AS_NEEDS_USERS && f->layout->width == 1));
}

/* A time under a name that is not known may be that of the rating, or of something else. */
static bool check_no_time(const struct layout_finder *f, struct as_error *err)
{
    const struct as_ratings_layout *layout = f->layout;
    char *const *names = layout->header.items;
    const size_t user = layout->positions[USER], item = layout->positions[ITEM];
    for (size_t i = 0; i < AS_MIN(layout->width, f->reader->count); i++)
        if (i != user && i != item && is_date_or_unix_time(f->reader->cells[i]))
            return as_fail(err, AS_BAD_INPUT,
                           "column %.60s may hold the time of a rating; if so give --columns "
                           "'%.60s,%.60s,%.60s', and if not, name only the first two",
                           names[i], names[user], names[item], names[i]) ||
                   as_fail_at_row(f->reader, err);
    return true;
}

static enum as_next start_below_header(const struct layout_finder *f, struct as_error *err)
{
    struct as_ratings_layout *layout = f->layout;
    if (!as_csv_copy_row(f->reader, layout->width, &layout->arena, &layout->header, err))
        return AS_NEXT_FAILED;
    if (layout->width == 1 && f->reader->delimiter == AS_DELIMITER_WHITESPACE)
        f->reader->delimiter = ','; /* an id may have spaces */
    const enum as_next next = as_csv_next_row(f->reader, err);
    const bool may_have_time =
        !is_scoring(f) && f->given.names.count == 0 && layout->positions[TIME] == AS_NO_COLUMN;
    return next == AS_NEXT_ITEM && may_have_time && !check_no_time(f, err) ? AS_NEXT_FAILED : next;
}

/* Without one */

static bool is_code(const char *cell)
{
    return cell[strspn(cell, DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ")] == '\0';
}

/* Amazon's reviewers have long codes that start with A. Its products have 10 characters that start
 * with B or are an ISBN, whose zeros a spreadsheet may have dropped. */
static bool is_amazon_item_first(char *const *cells)
{
    const size_t length = strlen(cells[0]);
    const bool is_product =
        is_code(cells[0]) &&
        (*cells[0] == 'B' ? length == 10 : strspn(cells[0], DIGITS) >= 7 && length <= 10);
    return is_product && *cells[1] == 'A' && strlen(cells[1]) > 10 && is_code(cells[1]);
}

/* Whether the row fits --columns, if that gives numbers. */
static bool is_numbered_rating(const struct layout_finder *f, const struct column_list *columns)
{
    struct as_ratings_layout *layout = f->layout;
    struct as_error ignored;
    if (!columns->is_numbered)
        return false;
    set_positions(layout, AS_NO_COLUMN, AS_NO_COLUMN);
    for (size_t field = 0; field < columns->names.count; field++) {
        int64_t number;
        if (!as_parse_int(columns->names.items[field], "", 1, (int64_t)layout->width, &number,
                          &ignored))
            return false;
        layout->positions[field] = (size_t)number - 1;
    }
    const bool fits = f->reader->count >= f->usual_width &&
                      (columns->names.count <= TIME ||
                       is_time(f->reader->cells[layout->positions[TIME]], &(double){0}));
    layout->width = fits ? f->reader->count : layout->width;
    return fits;
}

/* Whether the row is a user and an item, and then perhaps a rating, a time or both. */
static bool is_rating(const struct layout_finder *f)
{
    struct as_ratings_layout *layout = f->layout;
    char *const *cells = f->reader->cells;
    const size_t width = layout->width;
    const bool is_short = width >= 2 && width < MOVIELENS_WIDTH && width == f->usual_width;
    if (width == MOVIELENS_WIDTH && is_date(cells[2]) && is_number(cells[3], &(double){0}))
        set_positions(layout, 3, 2);
    else if (width == MOVIELENS_WIDTH && is_time(cells[3], &(double){0}))
        set_positions(layout, 2, 3);
    else if (is_short && width == 3 && is_date_or_unix_time(cells[2]))
        set_positions(layout, AS_NO_COLUMN, 2);
    else if (is_short && width == 3 && is_number(cells[2], &(double){0}))
        set_positions(layout, 2, AS_NO_COLUMN);
    else if (is_short && width == 2 && !is_scoring(f) && strpbrk(cells[0], DIGITS) &&
             strpbrk(cells[1], DIGITS))
        set_positions(layout, AS_NO_COLUMN, AS_NO_COLUMN);
    else
        return false;
    return true;
}

/* A file that is only scored may have any ids, and lack the later cells, if the model knows its
 * first user or item. */
static bool starts_with_known_id(const struct layout_finder *f, bool is_item_first)
{
    const struct as_ratings *known = f->visitor->mapping;
    char *const *cells = f->reader->cells;
    const size_t width = AS_MIN(f->reader->count, MOVIELENS_WIDTH);
    uint32_t row;
    if (!is_scoring(f) || f->layout->width >= MOVIELENS_WIDTH ||
        (width == 1 && f->visitor->needs == AS_NEEDS_PAIRS))
        return false;
    if (!is_item_first && !as_rating_id_map_find(&known->users, cells[USER], &row) &&
        !(width > 1 && as_rating_id_map_find(&known->items, cells[ITEM], &row)))
        return false;
    set_positions(f->layout, width > 2 ? 2 : AS_NO_COLUMN, width > 3 ? 3 : AS_NO_COLUMN);
    f->layout->positions[ITEM] = width > 1 ? 1 : AS_NO_COLUMN;
    f->layout->width = width;
    return true;
}

/* Finds the columns from the row's values, or from the numbers that the run was given. */
static bool infer_columns(const struct layout_finder *f, bool is_first_row)
{
    struct as_ratings_layout *layout = f->layout;
    const bool is_item_first = layout->width > 1 && is_amazon_item_first(f->reader->cells);
    if (!is_item_first && is_numbered_rating(f, &f->saved))
        return true;
    if (!is_rating(f) && !(is_first_row && starts_with_known_id(f, is_item_first)))
        return false;
    if ((layout->is_item_first = is_item_first)) {
        layout->positions[USER] = 1;
        layout->positions[ITEM] = 0;
    }
    return true;
}

/* Only the magnitudes of two numbers tell a rating from a time. */
static bool check_order(const struct layout_finder *f, struct as_error *err)
{
    char *const *cells = f->reader->cells;
    double rating, time;
    if (f->layout->positions[VALUE] != 2 || f->layout->width != MOVIELENS_WIDTH ||
        !is_number(cells[2], &rating) || !is_number(cells[3], &time) || rating < LEAST_UNIX_TIME ||
        time >= 1e6)
        return true;
    as_error_set(err, AS_BAD_INPUT,
                 "the time seems to come before the rating; if so, give --columns 1,2,3");
    return as_fail_at_row(f->reader, err);
}

/* Finding the start */

static bool parse_columns(struct column_list *columns, const char *text, struct as_mem_arena *arena,
                          struct as_error *err)
{
    if (!as_parse_list(text, "--columns", arena, &columns->names, err))
        return as_mark_usage_error(err);
    char *const *names = columns->names.items;
    columns->is_numbered = text[strspn(text, DIGITS ", ")] == '\0';
    return ((columns->names.count == 2 || columns->names.count == 3) &&
            !as_column_name_equal(names[USER], names[ITEM])) ||
           as_fail(err, AS_USAGE,
                   "for ratings, --columns names the user, the item and then any time, such as "
                   "reader,book,day or 2,1");
}

static bool choose_delimiter(struct layout_finder *f, struct as_error *err)
{
    struct as_csv_reader *reader = f->reader;
    if (!as_delimiter_detect(reader->input, MOVIELENS_WIDTH, &reader->delimiter, err))
        return false;
    if (as_delimiter_width(reader->input, reader->delimiter) == 0) /* two columns, or none */
        reader->delimiter = AS_DELIMITER_WHITESPACE;
    f->usual_width = as_delimiter_width(reader->input, reader->delimiter);
    return true;
}

enum as_next as_ratings_find_layout(struct as_ratings_layout *layout, struct as_csv_reader *reader,
                                    const struct as_rating_visitor *visitor,
                                    const struct as_observer *observer, struct as_error *err)
{
    struct layout_finder f = {.layout = layout, .reader = reader, .visitor = visitor};
    const char *columns = visitor->columns, *list = columns ? columns : visitor->saved_columns;
    int64_t bad_line = 0; /* the line to report if no rating is found */
    /* A row too wide for a title was seen. It is a bad rating unless a header follows. */
    bool is_wide = false;
    enum as_next next = AS_NEXT_ITEM;
    *layout = (struct as_ratings_layout){0};
    if ((list && !parse_columns(columns ? &f.given : &f.saved, list, &layout->arena, err)) ||
        !choose_delimiter(&f, err))
        return AS_NEXT_FAILED;
    for (int row = 0;
         row <= AS_CSV_MAX_TITLE_ROWS && (next = as_csv_next_row(reader, err)) == AS_NEXT_ITEM;
         row++) {
        const size_t width = layout->width = as_csv_row_width(reader);
        if ((f.saved.names.count > 0 && is_header(&f, &f.saved)) || is_header(&f, &f.given))
            return start_below_header(&f, err);
        if (columns ? is_numbered_rating(&f, &f.given) : !is_wide && infer_columns(&f, row == 0)) {
            if (row > 0)
                as_csv_warn_title_skipped(reader, observer);
            return check_order(&f, err) ? AS_NEXT_ITEM : AS_NEXT_FAILED;
        }
        const bool looks_wide = *reader->cells[0] != '#' && (width >= 3 || width == f.usual_width);
        if (bad_line == 0 || (!is_wide && looks_wide))
            bad_line = reader->line;
        is_wide |= looks_wide;
    }
    if (next == AS_NEXT_FAILED || bad_line == 0)
        return next;
    as_error_set(err, AS_BAD_INPUT, "%s:%" PRId64 ": %s", reader->input->name, bad_line,
                 f.given.is_numbered
                     ? "this is not a rating with the columns that --columns numbers"
                 : columns ? "this is not a header with the columns that --columns names"
                           : "this is neither a rating (user, item, rating and time) nor a header "
                             "like userId,movieId,rating,timestamp; give the user, the item and "
                             "any time to --columns, by name or by number");
    return AS_NEXT_FAILED;
}
