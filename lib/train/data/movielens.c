/* Reads ratings in MovieLens's layouts: user, item, rating and time separated by tabs (u.data) or
 * by :: (ratings.dat), or in columns that a header names (ratings.csv). */
#include "train/data/ratings.h"

#include "core/file.h"

#include <float.h>
#include <string.h>

enum rating_field { USER, ITEM, RATING, TIME, FIELDS };
#define ABSENT SIZE_MAX

struct ratings_reader {
    struct as_csv_reader reader;
    size_t width, positions[FIELDS];
    const struct as_rating_visitor *visitor;
};

static bool find_file(char path[PATH_MAX], const char *folder, struct as_error *err)
{
    static const char *const names[] = {"ratings.csv",    "ratings.csv.gz", "ratings.dat",
                                        "ratings.dat.gz", "u.data",         "u.data.gz"};
    for (size_t i = 0; i < AS_COUNT(names); i++) {
        if (!as_path_join(path, folder, names[i], err))
            return false;
        if (as_path_exists(path))
            return true;
    }
    return as_fail(err, AS_BAD_INPUT,
                   "the folder %s has no ratings.csv, ratings.dat or u.data; name the file itself",
                   folder);
}

/* If several columns match, the name that comes first in these lists wins. */
static size_t find_column(const struct as_csv_reader *reader, enum rating_field field)
{
    static const char *const names[FIELDS][8] = {
        [USER] = {"user_id", "user", "uid", "customer_id", "reviewer_id"},
        [ITEM] = {"movie_id", "item_id", "movie", "item", "iid", "product_id", "asin"},
        [RATING] = {"rating"},
        [TIME] = {"timestamp", "time", "unix_time", "rating_timestamp", "ts", "unix_review_time"},
    };
    for (const char *const *name = names[field]; *name; name++)
        for (size_t i = 0; i < reader->count; i++)
            if (as_column_name_equal(reader->cells[i], *name))
                return i;
    return ABSENT;
}

static bool is_header(struct ratings_reader *r)
{
    for (enum rating_field field = USER; field < FIELDS; field++)
        r->positions[field] = find_column(&r->reader, field);
    if (r->visitor->needs == AS_NEEDS_USERS && r->width == 1)
        return r->positions[USER] != ABSENT;
    return r->positions[USER] != ABSENT && r->positions[ITEM] != ABSENT &&
           (r->positions[TIME] != ABSENT || r->visitor->needs != AS_NEEDS_RATINGS);
}

/* A file that is only scored may lack a header and the later fields too, if the model knows its
 * first user or item. */
static bool starts_without_times(struct ratings_reader *r)
{
    const struct as_ratings *known = r->visitor->mapping;
    char *const *cells = r->reader.cells;
    const size_t width = AS_MIN(r->reader.count, FIELDS);
    uint32_t row;
    if (!known || r->width >= FIELDS || (width == 1 && r->visitor->needs == AS_NEEDS_PAIRS))
        return false;
    if (!as_rating_id_find(&known->users, cells[USER], &row) &&
        !(width > 1 && as_rating_id_find(&known->items, cells[ITEM], &row)))
        return false;
    r->width = width;
    for (enum rating_field field = USER; field < FIELDS; field++)
        r->positions[field] = field < width ? field : ABSENT;
    return true;
}

static bool read_time(const char *cell, double *time, struct as_error *err)
{
    return as_cell_real(cell, "the Unix time", -DBL_MAX, DBL_MAX, time, err) ||
           as_fail(err, AS_BAD_INPUT, "the Unix time is \"%.60s\"; it must be a number of seconds",
                   cell);
}

/* With no header, only the magnitudes of the values tell a rating from a time. */
static bool check_order(const struct as_csv_reader *reader, struct as_error *err)
{
    double rating, time;
    const bool are_numbers = read_time(reader->cells[RATING], &rating, err) &&
                             read_time(reader->cells[TIME], &time, err);
    if (!are_numbers || rating < 1e8 || time >= 1e6)
        return true;
    as_error_set(err, AS_BAD_INPUT,
                 "the time seems to come before the rating; put a header above, such as "
                 "user,item,timestamp,rating");
    return as_fail_at_row(reader, err);
}

/* Skips any title and header, and stops at the first rating. */
static enum as_next find_start(struct ratings_reader *r, const struct as_observer *observer,
                               struct as_error *err)
{
    struct as_csv_reader *reader = &r->reader;
    int64_t bad_line = 0; /* the line to report if no rating is found */
    /* A row too wide for a title was seen. It is a bad rating unless a header follows. */
    bool is_wide = false;
    enum as_next next = AS_NEXT_ITEM;
    for (int row = 0;
         row <= AS_CSV_MAX_TITLE_ROWS && (next = as_csv_next_row(reader, err)) == AS_NEXT_ITEM;
         row++) {
        r->width = as_csv_row_width(reader);
        if (is_header(r))
            return as_csv_next_row(reader, err);
        if (row == 0 && starts_without_times(r))
            return AS_NEXT_ITEM;
        if (!is_wide && r->width == FIELDS && read_time(reader->cells[TIME], &(double){0}, err)) {
            if (row > 0)
                as_csv_warn_title_skipped(reader, observer);
            memcpy(r->positions, (size_t[]){USER, ITEM, RATING, TIME}, sizeof r->positions);
            return check_order(reader, err) ? AS_NEXT_ITEM : AS_NEXT_FAILED;
        }
        if (bad_line == 0 || (!is_wide && r->width >= FIELDS - 1))
            bad_line = reader->line;
        is_wide |= r->width >= FIELDS - 1;
    }
    if (next == AS_NEXT_FAILED || bad_line == 0)
        return next;
    as_error_set(err, AS_BAD_INPUT,
                 "%s:%" PRId64 ": this is neither a rating (user, item, rating and Unix time, with "
                 "tabs or :: between) nor a header like userId,movieId%s",
                 reader->input->name, bad_line, r->visitor->mapping ? "" : ",rating,timestamp");
    return AS_NEXT_FAILED;
}

static const char *cell_of(const struct ratings_reader *r, enum rating_field field)
{
    return r->positions[field] == ABSENT ? "" : r->reader.cells[r->positions[field]];
}

static bool parse_row(const struct ratings_reader *r, struct as_rating_row *row,
                      struct as_error *err)
{
    const bool is_training = r->visitor->needs == AS_NEEDS_RATINGS,
               has_ratings = r->positions[RATING] != ABSENT;
    const char *user = cell_of(r, USER), *item = cell_of(r, ITEM);
    double rating;
    *row = (struct as_rating_row){.reader = &r->reader,
                                  .user = user,
                                  .item = item,
                                  .is_pair = !has_ratings && r->positions[TIME] == ABSENT,
                                  .is_rated = !has_ratings || *cell_of(r, RATING)};
    if ((!*user && r->visitor->needs != AS_NEEDS_PAIRS) || (!*item && is_training))
        return as_fail(err, AS_BAD_INPUT, "the %s is empty", *user ? "item" : "user");
    if (has_ratings && (is_training || row->is_rated) &&
        !as_cell_real(cell_of(r, RATING), "the rating", -DBL_MAX, DBL_MAX, &rating, err))
        return false;
    return (!is_training && !*cell_of(r, TIME)) || read_time(cell_of(r, TIME), &row->time, err);
}

static bool read_rows(struct ratings_reader *r, const struct as_observer *observer,
                      struct as_error *err)
{
    const struct as_input *input = r->reader.input;
    struct as_rating_row row;
    int64_t rows = 0;
    enum as_next next = find_start(r, observer, err);
    for (; next == AS_NEXT_ITEM; next = as_csv_next_row(&r->reader, err)) {
        if (!as_csv_check_width(&r->reader, r->width, err))
            return false;
        if (!parse_row(r, &row, err))
            return as_fail_at_row(&r->reader, err);
        if (!r->visitor->visit(r->visitor->context, &row, err))
            return false;
        if (++rows % 65536 == 0)
            as_progress(observer, r->visitor->activity, as_input_fraction(input));
    }
    as_progress(observer, r->visitor->activity, 1);
    return next == AS_NEXT_END && (rows > 0 || (r->visitor->mapping && r->width > 0) ||
                                   as_fail(err, AS_BAD_INPUT, "%s holds no ratings", input->name));
}

bool as_ratings_visit(const char *path, const struct as_rating_visitor *visitor,
                      const struct as_observer *observer, struct as_error *err)
{
    char inside[PATH_MAX];
    struct as_input input = {0};
    struct ratings_reader r = {.reader = {.input = &input,
                                          .observer = observer,
                                          .keeps_empty_rows = visitor->needs == AS_NEEDS_PAIRS},
                               .visitor = visitor};
    const bool is_folder = as_path_is_folder(path);
    if (is_folder && !find_file(inside, path, err))
        return false;
    bool ok = as_input_open(&input, is_folder ? inside : path, err) &&
              as_delimiter_detect(&input, FIELDS, &r.reader.delimiter, err) &&
              read_rows(&r, observer, err);
    as_csv_reader_free(&r.reader);
    as_input_close(&input);
    return ok;
}
