#include "sharding/cost/normalizer.h"

#include <math.h>

struct as_normalizer as_normalizer_identity(size_t width)
{
    struct as_normalizer scale = {width};
    for (size_t c = 0; c < width; c++) {
        scale.std[c] = 1;
        scale.low[c] = -1e15;
        scale.high[c] = 1e15;
    }
    return scale;
}

static double member_value(const struct as_load_batch *batch, size_t member, size_t column)
{
    return as_feature_row(batch->rows, batch->distinct[batch->members[member]])[column];
}

void as_normalizer_fit_moments(struct as_normalizer *scale, const struct as_load_batch *batch, size_t columns)
{
    for (size_t c = 0; c < columns; c++) {
        /* Welford's way leaves a constant column's std at exactly 0. */
        double mean = 0, squares = 0;
        for (size_t m = 0; m < batch->nmembers; m++) {
            const double value = member_value(batch, m, c), gap = value - mean;
            mean += gap / (double)(m + 1);
            squares += gap * (value - mean);
        }
        scale->mean[c] = mean;
        scale->std[c] = sqrt(squares / (double)batch->nmembers);
    }
}

void as_normalizer_fit_bounds(struct as_normalizer *scale, const struct as_load_batch *batch)
{
    for (size_t c = 0; c < scale->width; c++) {
        scale->low[c] = scale->high[c] = member_value(batch, 0, c);
        for (size_t m = 1; m < batch->nmembers; m++) {
            scale->low[c] = fmin(scale->low[c], member_value(batch, m, c));
            scale->high[c] = fmax(scale->high[c], member_value(batch, m, c));
        }
    }
}

void as_normalizer_apply(const struct as_normalizer *scale, const struct as_load_batch *batch, float *inputs)
{
    for (size_t i = 0; i < batch->ndistinct; i++) {
        const double *row = as_feature_row(batch->rows, batch->distinct[i]);
        for (size_t c = 0; c < scale->width; c++) {
            double x = AS_MIN(AS_MAX(row[c], scale->low[c]), scale->high[c]) - scale->mean[c];
            x = scale->std[c] > 0 ? x / scale->std[c] : x;
            *inputs++ = (float)AS_MIN(AS_MAX(x, -1e15), 1e15);
        }
    }
}

static const char *const tensor_names[] = {"inputs.mean", "inputs.std", "inputs.low",
                                           "inputs.high"};

bool as_normalizer_save(const struct as_normalizer *scale, struct as_safetensors_writer *writer,
                   struct as_error *err)
{
    const double *parts[] = {scale->mean, scale->std, scale->low, scale->high};
    for (size_t i = 0; i < AS_COUNT(parts); i++) {
        const struct as_tensor part = {
            tensor_names[i], AS_F64, 1, {(int64_t)scale->width}, parts[i]};
        if (!as_safetensors_add(writer, &part, err))
            return false;
    }
    return true;
}

bool as_normalizer_load(struct as_normalizer *scale, const struct as_safetensors *file, struct as_error *err)
{
    double *parts[] = {scale->mean, scale->std, scale->low, scale->high};
    for (size_t i = 0; i < AS_COUNT(parts); i++)
        if (!as_safetensors_read(file, tensor_names[i], AS_F64, scale->width, parts[i], err))
            return false;
    return true;
}
