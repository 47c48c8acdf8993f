/* The metrics of NCF: a rated item is ranked against items drawn at random for its user. */
#ifndef AS_TRAIN_DATA_RANKING_H
#define AS_TRAIN_DATA_RANKING_H

#include "train/data/rating_history.h"

#define AS_RANKING_DRAWS 100

/* For each item, the last user who trained on it and the last who drew it. Both are stored plus 1,
 * so zeroed marks need no clearing between users. */
struct as_item_marks {
    uint32_t trained, drawn;
};

/* Draws from the items that the user did not train on, and returns how many distinct ones it put in
 * `negatives`. They depend only on the history. Call it once per user with the same marks. */
size_t as_draw_negatives(const struct as_rating_history *history, uint32_t user,
                         struct as_item_marks *marks, uint32_t negatives[AS_RANKING_DRAWS]);

/* Sums over the ratings that were ranked. Zero-initialize it. */
struct as_ranking {
    int64_t ratings, samples;
    double loss, hits, gain;
};

/* Takes the logits of a rated item and of its negatives. A tie or a NaN counts against the item. */
void as_ranking_add(struct as_ranking *ranking, float positive, const float *negatives,
                    size_t count);
struct as_evaluation as_ranking_evaluation(const struct as_ranking *ranking);

#endif
