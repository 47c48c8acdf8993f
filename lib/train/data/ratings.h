/* Implicit feedback: which user rated which item. The value of a rating is ignored.
 *
 *     struct as_ratings ratings = {0};
 *     as_ratings_load_mapping(&ratings, saved, err);   // optional: keep a saved run's rows
 *     as_ratings_read(&ratings, path, NULL, observer, err);  // or as_ratings_generate
 *     as_ratings_split(&ratings, path, observer, err);
 *     as_ratings_free(&ratings);                       // after a failure too
 */
#ifndef AS_TRAIN_DATA_RATINGS_H
#define AS_TRAIN_DATA_RATINGS_H

#include "core/hash_index.h"
#include "formats/csv.h"
#include "sharding/dataset/value_key.h"

#define AS_MIN_USER_RATINGS 20 /* users with fewer are dropped */

struct as_rating {
    uint32_t user, item;
};

/* Maps users or items to rows. Each is keyed by the as_value_key of its id, and numbered in order
 * of first appearance. */
struct as_rating_id_map {
    struct as_hash_index index;
    uint64_t *hashes; /* by row */
    size_t count, capacity;
    size_t preloaded; /* rows from a saved mapping; if there are any, other ids are dropped */
    struct as_hash_index seen; /* with such a mapping, the ids that the file has had so far */
    struct as_aliases aliases;
};

/* Finds the row of an id, however it is spelled, in a map that was loaded or split. */
bool as_rating_id_map_find(const struct as_rating_id_map *map, const char *id, uint32_t *row);

struct as_ratings {
    struct as_rating_id_map users, items;
    struct as_rating *all; /* in input order; after the split, the training ratings */
    size_t count, capacity;
    struct as_rating *held_out; /* after the split, each kept user's latest rating */
    size_t nheld_out;

    struct as_user_stats *user_stats; /* per user, until the split */
    size_t user_stats_capacity;
    struct as_strbuf user_ids, item_ids; /* those that a file had, each ending with a NUL */
};

/* A row of a file. Its strings are valid only during the visit. */
struct as_rating_row {
    const struct as_csv_reader *reader;
    const char *user, *item;
    double time;
    bool is_pair;     /* the file has no ratings, labels or times */
    bool is_rated;    /* its rating or label is not empty */
    bool is_negative; /* its label is 0, so it is no rating; training never sees such a row */
};

struct as_rating_visitor {
    bool (*visit)(void *context, const struct as_rating_row *row, struct as_error *err);
    void *context;
    const char *activity; /* for the progress */
    /* With pairs, any cell may be empty. With users, any but the user may. */
    enum { AS_NEEDS_RATINGS, AS_NEEDS_PAIRS, AS_NEEDS_USERS } needs;
    /* It tells users from items, and the first row of a narrow file from a header or a title. */
    const struct as_ratings *mapping;
    /* --columns, and the run's, which serves in its absence if it fits. Either may be NULL. */
    const char *columns, *saved_columns;
};

/* Passes each row of a file that as_ratings_read would read to the visitor. */
bool as_ratings_visit(const char *path, const struct as_rating_visitor *visitor,
                      const struct as_observer *observer, struct as_error *err);

/* Reads a file of ratings, or a folder that holds one. `columns` is --columns, or NULL. */
bool as_ratings_read(struct as_ratings *ratings, const char *path, const char *columns,
                     const struct as_observer *observer, struct as_error *err);
/* Generates a fixed set of synthetic ratings, in which each user favours two genres. */
bool as_ratings_generate(struct as_ratings *ratings, struct as_error *err);
/* Adds one rating. If a user's latest ratings tie, the one added last is held out. */
bool as_ratings_add(struct as_ratings *ratings, uint64_t user_hash, uint64_t item_hash, double time,
                    struct as_error *err);

/* Keeps the users with enough ratings, and holds out the latest rating of each (leave-one-out).
 * Unless a mapping was loaded, the remaining users and items are renumbered in order of
 * appearance. */
bool as_ratings_split(struct as_ratings *ratings, const char *name,
                      const struct as_observer *observer, struct as_error *err);

/* Save and load the mapping from users and items to rows. */
bool as_ratings_save_mapping(const struct as_ratings *ratings, const char *path,
                             struct as_error *err);
bool as_ratings_load_mapping(struct as_ratings *ratings, const char *path, struct as_error *err);

void as_ratings_free(struct as_ratings *ratings);

#endif
