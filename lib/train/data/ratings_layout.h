/* Finds where a file of ratings starts, and which columns hold its users, items and times. */
#ifndef AS_TRAIN_DATA_RATINGS_LAYOUT_H
#define AS_TRAIN_DATA_RATINGS_LAYOUT_H

#include "train/data/ratings.h"

enum as_rating_field {
    AS_RATING_USER,
    AS_RATING_ITEM,
    AS_RATING_TIME,
    AS_RATING_VALUE,
    AS_RATING_LABEL, /* 0 or 1, in place of a value */
    AS_RATING_FIELDS,
};

struct as_ratings_layout {
    size_t width, positions[AS_RATING_FIELDS]; /* a list of users lacks even the item */
    struct as_list header;                     /* empty if there is none */
    bool is_item_first;                        /* as only the ids show, in Amazon's files of 2018 */
    struct as_mem_arena arena;
};

/* Detects the delimiter, skips any title and header, and stops at the first row. Clear the
 * layout's arena even after a failure. */
enum as_next as_ratings_find_layout(struct as_ratings_layout *layout, struct as_csv_reader *reader,
                                    const struct as_rating_visitor *visitor,
                                    const struct as_observer *observer, struct as_error *err);

#endif
