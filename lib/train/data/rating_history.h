/* What a run knows about the users and items of its ratings, by row: their original ids, and who
 * rated what. A run's folder keeps it, so that recommending needs no training file. */
#ifndef AS_TRAIN_DATA_RATING_HISTORY_H
#define AS_TRAIN_DATA_RATING_HISTORY_H

#include "formats/safetensors.h"
#include "train/data/ratings.h"
#include "train/data/source.h"

#define AS_RATING_HISTORY_FILE "ratings_history.safetensors"
#define AS_NO_ROW UINT32_MAX

/* Free it after a failure too. */
struct as_rating_history {
    size_t users, items;
    const char **user_ids, **item_ids; /* NULL for an id that was never recorded */

    /* User u trained on trained[starts[u]] up to, not including, trained[starts[u + 1]]. */
    const uint64_t *starts;
    const uint32_t *trained;
    const uint32_t *held_out; /* each user's item, or AS_NO_ROW */

    struct as_safetensors *file; /* if it was loaded from one */
    struct as_mem_arena arena;
};

/* Loads the history of the mapping in `ratings`. If the folder has none, it is empty. */
bool as_rating_history_load(struct as_rating_history *history, const struct as_ratings *ratings,
                            const char *folder, struct as_error *err);
/* Adds ratings that were split, and that outlive the history. A zeroed history is fine. */
bool as_rating_history_add(struct as_rating_history *history, const struct as_ratings *ratings,
                           struct as_error *err);
/* Returns about how much memory that takes. */
int64_t as_rating_history_bytes(const struct as_rating_history *history,
                                const struct as_ratings *ratings);
bool as_rating_history_save(const struct as_rating_history *history, const char *folder,
                            struct as_error *err);
void as_rating_history_free(struct as_rating_history *history);

bool as_was_trained_on(const struct as_rating_history *history, struct as_rating rating);

/* These two take a source from as_ratings_open, which owns the ratings and the history. */
const struct as_ratings *as_source_ratings(struct as_source *source,
                                           struct as_rating_history **history);
bool as_is_item_table(const struct as_source *source, size_t table);

#endif
