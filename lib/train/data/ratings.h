/* Who rated what, from a file or a generator. What the rating was does not matter.
 *
 *     zero it, or call as_ratings_load_mapping; as_ratings_read or as_ratings_generate; as_ratings_split;
 *     as_ratings_free, whatever happened
 */
#ifndef AS_TRAIN_DATA_RATINGS_H
#define AS_TRAIN_DATA_RATINGS_H

#include "core/index.h"
#include "core/observer.h"

#define AS_MIN_USER_RATINGS 20 /* of a user who is kept */

struct as_rating {
    uint32_t user, item;
};

/* Users or items. Each is known by as_hash_bytes of its id, and numbered as it is first met. */
struct as_rating_id_map {
    struct as_index index;
    uint64_t *hashes; /* by number */
    size_t count, capacity;
    size_t recalled; /* how many an earlier run numbered; if any, only those are kept */
};

struct as_ratings {
    struct as_rating_id_map users, items;
    struct as_rating *all; /* in the order given; once settled, those to train on */
    size_t count, capacity;
    struct as_rating *held_out; /* once settled, the latest of each user who is kept */
    size_t nheld_out;

    struct as_user_stats *raters; /* for each user, until settled */
    size_t raters_capacity;
};

/* `path` is a file in one of MovieLens's three layouts, or a folder that holds one. */
bool as_ratings_read(struct as_ratings *ratings, const char *path,
                     const struct as_observer *observer, struct as_error *err);
/* Always the same ratings, by users who each favour two genres. */
bool as_ratings_generate(struct as_ratings *ratings, struct as_error *err);
/* What both do for each rating. Of a user's latest ratings, the last added is held out. */
bool as_ratings_add(struct as_ratings *ratings, uint64_t user_hash, uint64_t item_hash, double time,
                    struct as_error *err);

/* Keeps the users with enough ratings, and holds out the latest of each. Unless they were recalled,
 * users and items are numbered anew, as they first appear among those kept. */
bool as_ratings_split(struct as_ratings *ratings, const char *name,
                       const struct as_observer *observer, struct as_error *err);

/* The numbers of the users and items, to and from a file. */
bool as_ratings_save_mapping(const struct as_ratings *ratings, const char *path, struct as_error *err);
bool as_ratings_load_mapping(struct as_ratings *ratings, const char *path, struct as_error *err);

void as_ratings_free(struct as_ratings *ratings);

#endif
