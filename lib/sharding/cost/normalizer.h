/* Turns a row's first columns into a network's inputs: (x - mean) / std, with x held between low
 * and high. A column whose std is 0 is only shifted. */
#ifndef AS_SHARDING_COST_NORMALIZER_H
#define AS_SHARDING_COST_NORMALIZER_H

#include "formats/safetensors.h"
#include "sharding/cost/features.h"

struct as_normalizer {
    size_t width;
    double mean[AS_MAX_FEATURE_WIDTH], std[AS_MAX_FEATURE_WIDTH], low[AS_MAX_FEATURE_WIDTH], high[AS_MAX_FEATURE_WIDTH];
};

/* Changes nothing, but for keeping inputs far inside a float's range. */
struct as_normalizer as_normalizer_identity(size_t width);
/* Sets the mean and the population's std of the first columns, over every member of the batch. */
void as_normalizer_fit_moments(struct as_normalizer *scale, const struct as_load_batch *batch, size_t columns);
/* Sets every column's bounds to the least and the most in the batch. */
void as_normalizer_fit_bounds(struct as_normalizer *scale, const struct as_load_batch *batch);
/* Fills inputs[batch->ndistinct][scale->width]. */
void as_normalizer_apply(const struct as_normalizer *scale, const struct as_load_batch *batch, float *inputs);

/* As four F64 tensors. Loading needs the width to be set. */
bool as_normalizer_save(const struct as_normalizer *scale, struct as_safetensors_writer *writer,
                   struct as_error *err);
bool as_normalizer_load(struct as_normalizer *scale, const struct as_safetensors *file, struct as_error *err);

#endif
