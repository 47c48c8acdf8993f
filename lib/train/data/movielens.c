/* Reads ratings in MovieLens's layouts, and in the others that ratings_layout.h finds. */
#include "train/data/ratings.h"

#include "core/file.h"
#include "train/data/ratings_layout.h"

#include <float.h>
#include <glob.h>
#include <string.h>

struct ratings_reader {
    struct as_csv_reader reader;
    struct as_ratings_layout layout;
    const struct as_rating_visitor *visitor;
    int64_t negatives; /* rows with the label 0 */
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
    glob_t found = {0};
    const bool is_recbole = as_path_join(path, folder, "*.inter", err) &&
                            glob(path, 0, NULL, &found) == 0 && found.gl_pathc == 1;
    if (is_recbole)
        snprintf(path, PATH_MAX, "%s", found.gl_pathv[0]);
    globfree(&found);
    return is_recbole ||
           as_fail(err, AS_BAD_INPUT,
                   "the folder %s has no ratings.csv, ratings.dat or u.data, and not exactly one "
                   ".inter file; name the file itself",
                   folder);
}

/* Returns NULL if the file has no such column. */
static const char *cell_of(const struct ratings_reader *r, enum as_rating_field field)
{
    const size_t position = r->layout.positions[field];
    return position == AS_NO_COLUMN ? NULL : r->reader.cells[position];
}

/* A saved run that took Amazon's products for its users goes on doing so. */
static void follow_saved_roles(struct ratings_reader *r, const struct as_observer *observer)
{
    if (!as_rating_id_map_find(&r->visitor->mapping->users, cell_of(r, AS_RATING_ITEM),
                               &(uint32_t){0}))
        return;
    r->layout.positions[AS_RATING_USER] = 0;
    r->layout.positions[AS_RATING_ITEM] = 1;
    r->layout.is_item_first = false;
    as_warn(observer,
            "%s: the saved run took these items for its users, and these users for its items; "
            "train a new one to put that right",
            r->reader.input->name);
}

static bool parse_row(const struct ratings_reader *r, struct as_rating_row *row,
                      struct as_error *err)
{
    const bool is_training = r->visitor->needs == AS_NEEDS_RATINGS;
    const char *user = cell_of(r, AS_RATING_USER), *item = cell_of(r, AS_RATING_ITEM),
               *value = cell_of(r, AS_RATING_VALUE), *label = cell_of(r, AS_RATING_LABEL),
               *when = cell_of(r, AS_RATING_TIME);
    bool is_positive;
    *row = (struct as_rating_row){
        .reader = &r->reader,
        .user = user,
        .item = item ? item : "",
        .is_pair = !value && !label && !when,
        .is_rated = (!value || *value) && (!label || *label),
        .is_negative = label && as_cell_bool(label, "", &is_positive, err) && !is_positive};
    if ((!*user && r->visitor->needs != AS_NEEDS_PAIRS) || (!*row->item && is_training))
        return as_fail(err, AS_BAD_INPUT, "the %s is empty", *user ? "item" : "user");
    /* The value is not used, but without a header it shows that the columns are in order. */
    if (value && (is_training || *value) && r->layout.header.count == 0 &&
        !as_cell_real(value, "the rating", -DBL_MAX, DBL_MAX, &(double){0}, err))
        return false;
    return !when || (!is_training && !*when) || as_cell_time(when, "the time", &row->time, err) ||
           as_fail(err, AS_BAD_INPUT,
                   "%s; to go by the order of the lines, give --columns only the user and the item",
                   err->message);
}

static void warn_of_layout(const struct ratings_reader *r, const struct as_observer *observer)
{
    const char *name = r->reader.input->name;
    if (r->layout.is_item_first)
        as_warn(observer,
                "%s: the ids are Amazon's, with the item before the user; --columns can say "
                "otherwise",
                name);
    if (r->visitor->needs != AS_NEEDS_RATINGS)
        return;
    if (!r->visitor->columns && r->layout.positions[AS_RATING_TIME] == AS_NO_COLUMN)
        as_warn(observer,
                "%s has no time column, so each user's last line is held out; --columns can name "
                "one",
                name);
    if (r->negatives > 0)
        as_warn(observer, "%s: skipping %" PRId64 " row%s with the label 0", name, r->negatives,
                AS_PLURAL(r->negatives));
}

static bool read_rows(struct ratings_reader *r, const struct as_observer *observer,
                      struct as_error *err)
{
    const struct as_rating_visitor *visitor = r->visitor;
    const struct as_input *input = r->reader.input;
    const bool is_training = visitor->needs == AS_NEEDS_RATINGS;
    struct as_rating_row row;
    int64_t rows = 0;
    enum as_next next = as_ratings_find_layout(&r->layout, &r->reader, visitor, observer, err);
    for (; next == AS_NEXT_ITEM; next = as_csv_next_row(&r->reader, err)) {
        if (as_csv_is_comment(&r->reader, r->layout.width) ||
            as_csv_repeats_header(&r->reader, r->layout.header))
            continue;
        if (!as_csv_check_width(&r->reader, r->layout.width, err))
            return false;
        if (r->layout.is_item_first && visitor->mapping->users.preloaded > 0)
            follow_saved_roles(r, observer);
        if (!parse_row(r, &row, err))
            return as_fail_at_row(&r->reader, err);
        if (row.is_negative && is_training)
            r->negatives++;
        else if (!visitor->visit(visitor->context, &row, err))
            return false;
        if (++rows % 65536 == 0)
            as_progress(observer, visitor->activity, as_input_fraction(input));
    }
    as_progress(observer, visitor->activity, 1);
    if (next == AS_NEXT_END && rows > 0)
        warn_of_layout(r, observer);
    return next == AS_NEXT_END && (rows > 0 || (!is_training && r->layout.width > 0) ||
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
    bool ok = as_input_open(&input, is_folder ? inside : path, err) && read_rows(&r, observer, err);
    as_mem_arena_clear(&r.layout.arena);
    as_csv_reader_free(&r.reader);
    as_input_close(&input);
    return ok;
}
