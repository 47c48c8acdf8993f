/* Shards as rows of numbers, and loads as lists of those rows. Tables recur from load to load, so
 * each distinct row is kept once, and a network sees it once in a batch. */
#ifndef AS_SHARDING_COST_FEATURES_H
#define AS_SHARDING_COST_FEATURES_H

#include "core/index.h"

#define AS_MAX_FEATURE_WIDTH 40

/* Zero it and set the width. */
struct as_feature_matrix {
    size_t width;
    double *values;
    size_t count, capacity;
    struct as_index index;
};

bool as_feature_matrix_add(struct as_feature_matrix *rows, const double *row, uint32_t *number, struct as_error *err);
void as_feature_matrix_free(struct as_feature_matrix *rows); /* and leaves them ready for use */

static inline const double *as_feature_row(const struct as_feature_matrix *rows, uint32_t number)
{
    return rows->values + number * rows->width;
}

/* Some loads, gathered for one pass through a network. Zero it and set `rows`. */
struct as_load_batch {
    const struct as_feature_matrix *rows;
    uint32_t *distinct; /* the numbers of the rows that occur */
    uint32_t *members;  /* every load's shards in turn, as places in `distinct` */
    uint32_t *ends;     /* of each load's members */
    size_t ndistinct, nmembers, nloads;

    uint32_t *places; /* for each row, its place plus 1; 0 if it does not occur */
    size_t nplaces, room[4];
};

bool as_load_batch_add(struct as_load_batch *batch, const uint32_t *rows, size_t count,
                      struct as_error *err);
void as_load_batch_clear(struct as_load_batch *batch);
void as_load_batch_free(struct as_load_batch *batch);

static inline uint32_t as_load_batch_start(const struct as_load_batch *batch, size_t load)
{
    return load > 0 ? batch->ends[load - 1] : 0;
}

#endif
