/* Fits, applies and stores the normalisation of a network's inputs. */
#include "sharding/cost/normalizer.h"

#include <math.h>

struct as_normalizer as_normalizer_identity(size_t width)
{
    struct as_normalizer norm = {.width = width};
    for (size_t c = 0; c < width; c++) {
        norm.std[c] = 1;
        norm.low[c] = -1e15;
        norm.high[c] = 1e15;
    }
    return norm;
}

static double member_value(const struct as_load_batch *batch, size_t member, size_t column)
{
    return as_feature_row(batch->rows, batch->distinct[batch->members[member]])[column];
}

void as_normalizer_fit_moments(struct as_normalizer *norm, const struct as_load_batch *batch,
                               size_t columns)
{
    for (size_t c = 0; c < columns; c++) {
        /* Welford's algorithm leaves a constant column's std at exactly 0. */
        double mean = 0, squares = 0;
        for (size_t m = 0; m < batch->nmembers; m++) {
            const double value = member_value(batch, m, c), delta = value - mean;
            mean += delta / (double)(m + 1);
            squares += delta * (value - mean);
        }
        norm->mean[c] = mean;
        norm->std[c] = sqrt(squares / (double)batch->nmembers);
    }
}

void as_normalizer_fit_bounds(struct as_normalizer *norm, const struct as_load_batch *batch)
{
    for (size_t c = 0; c < norm->width; c++) {
        norm->low[c] = norm->high[c] = member_value(batch, 0, c);
        for (size_t m = 1; m < batch->nmembers; m++) {
            norm->low[c] = fmin(norm->low[c], member_value(batch, m, c));
            norm->high[c] = fmax(norm->high[c], member_value(batch, m, c));
        }
    }
}

void as_normalizer_apply(const struct as_normalizer *norm, const struct as_load_batch *batch,
                         float *inputs)
{
    for (size_t i = 0; i < batch->ndistinct; i++) {
        const double *row = as_feature_row(batch->rows, batch->distinct[i]);
        for (size_t c = 0; c < norm->width; c++) {
            double x = AS_MIN(AS_MAX(row[c], norm->low[c]), norm->high[c]) - norm->mean[c];
            x = norm->std[c] > 0 ? x / norm->std[c] : x;
            *inputs++ = (float)AS_MIN(AS_MAX(x, -1e15), 1e15);
        }
    }
}

static const char *const tensor_names[] = {"inputs.mean", "inputs.std", "inputs.low",
                                           "inputs.high"};

bool as_normalizer_save(const struct as_normalizer *norm, struct as_safetensors_writer *writer,
                        struct as_error *err)
{
    const double *stats[] = {norm->mean, norm->std, norm->low, norm->high};
    for (size_t i = 0; i < AS_COUNT(stats); i++)
        if (!as_safetensors_add_vector(writer, tensor_names[i], AS_F64, norm->width, stats[i], err))
            return false;
    return true;
}

bool as_normalizer_load(struct as_normalizer *norm, const struct as_safetensors *file,
                        struct as_error *err)
{
    double *stats[] = {norm->mean, norm->std, norm->low, norm->high};
    for (size_t i = 0; i < AS_COUNT(stats); i++)
        if (!as_safetensors_read(file, tensor_names[i], AS_F64, norm->width, stats[i], err))
            return false;
    return true;
}
