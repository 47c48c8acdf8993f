/* Normalises the leading features of a row into network inputs: (clamp(x, low, high) - mean) / std.
 * A column whose std is 0 is only centred. */
#ifndef AS_SHARDING_COST_NORMALIZER_H
#define AS_SHARDING_COST_NORMALIZER_H

#include "formats/safetensors.h"
#include "sharding/cost/features.h"

struct as_normalizer {
    size_t width;
    double mean[AS_MAX_FEATURE_WIDTH], std[AS_MAX_FEATURE_WIDTH], low[AS_MAX_FEATURE_WIDTH],
        high[AS_MAX_FEATURE_WIDTH];
};

/* The identity, except that it clamps inputs to well within a float's range. */
struct as_normalizer as_normalizer_identity(size_t width);
/* Sets the mean and the population standard deviation of the leading columns, over all the shards
 * of the batch. */
void as_normalizer_fit_moments(struct as_normalizer *norm, const struct as_load_batch *batch,
                               size_t columns);
/* Sets each column's bounds to its minimum and maximum in the batch. */
void as_normalizer_fit_bounds(struct as_normalizer *norm, const struct as_load_batch *batch);
/* Fills inputs[batch->ndistinct][norm->width]. */
void as_normalizer_apply(const struct as_normalizer *norm, const struct as_load_batch *batch,
                         float *inputs);

/* A normalizer is stored as four F64 tensors. Set `width` before loading. */
bool as_normalizer_save(const struct as_normalizer *norm, struct as_safetensors_writer *writer,
                        struct as_error *err);
bool as_normalizer_load(struct as_normalizer *norm, const struct as_safetensors *file,
                        struct as_error *err);

#endif
