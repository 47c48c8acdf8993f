/* The inputs of the cost networks: a matrix with a row of features for each shard, and batches of
 * loads that index into it. The same tables occur in many loads, so the matrix stores each distinct
 * row once, and a network evaluates it once per batch. */
#ifndef AS_SHARDING_COST_FEATURES_H
#define AS_SHARDING_COST_FEATURES_H

#include "core/hash_index.h"

#define AS_MAX_FEATURE_WIDTH 40

/* To start one, zero it and set `width`. */
struct as_feature_matrix {
    size_t width;
    double *values;
    size_t count, capacity;
    struct as_hash_index index;
};

/* Sets *number to the row's number, appending the row only if it is new. */
bool as_feature_matrix_add(struct as_feature_matrix *rows, const double *row, uint32_t *number,
                           struct as_error *err);
void as_feature_matrix_free(struct as_feature_matrix *rows); /* leaves it empty and reusable */

static inline const double *as_feature_row(const struct as_feature_matrix *rows, uint32_t number)
{
    return rows->values + number * rows->width;
}

/* A mini-batch of loads. To start one, zero it and set `rows`. */
struct as_load_batch {
    const struct as_feature_matrix *rows;
    uint32_t *distinct; /* the matrix rows that occur in the batch */
    uint32_t *members;  /* the shards of each load in turn, as indices into `distinct` */
    uint32_t *ends;     /* for each load, its end offset in `members` */
    size_t ndistinct, nmembers, nloads;

    uint32_t *slots; /* for each matrix row, 1 + its index in `distinct`, or 0 if absent */
    size_t nslots, capacities[4];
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
