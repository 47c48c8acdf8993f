/* Opens the CPU's dense operations, and has those that gain nothing from SIMD. */
#include "kernels/cpu/dense.h"

#include "kernels/cpu/blas.h"
#include "kernels/cpu/cpu.h"
#include "kernels/dense_formulas.h"

void as_cpu_lstm_cell(const struct as_dense *dense, const struct as_lstm_cell *cell)
{
    (void)dense;
    for (size_t row = 0; row < (size_t)cell->rows; row++)
        for (size_t unit = 0; unit < (size_t)cell->hidden; unit++)
            as_lstm_unit(cell, row, unit);
}

void as_cpu_lstm_cell_backward(const struct as_dense *dense, const struct as_lstm_cell *cell,
                               const float *dh, float *dc)
{
    (void)dense;
    for (size_t row = 0; row < (size_t)cell->rows; row++)
        for (size_t unit = 0; unit < (size_t)cell->hidden; unit++)
            as_lstm_unit_backward(cell, row, unit, dh, dc);
}

void as_cpu_log_loss(const struct as_dense *dense, struct as_matrix logits, const float *labels,
                     float scale, struct as_matrix gradient, double *totals)
{
    (void)dense;
    for (int64_t r = 0; r < logits.rows; r++) {
        const float logit = as_load_element(logits.data, (size_t)(r * logits.stride), logits.dtype);
        const struct as_bce_result score = as_bce_with_logits(logit, labels[r]);
        totals[0] += score.loss;
        totals[1] += score.is_correct;
        if (gradient.data)
            as_store_element(gradient.data, (size_t)(r * gradient.stride), score.gradient * scale,
                             gradient.dtype);
    }
}

void as_cpu_gather(const struct as_dense *dense, float *values, const float *from,
                   const uint32_t *positions, uint32_t count)
{
    (void)dense;
    for (uint32_t i = 0; i < count; i++)
        values[i] = from[positions[i]];
}

void as_cpu_scatter(const struct as_dense *dense, float *to, const uint32_t *positions,
                    const float *values, uint32_t count, float scale)
{
    (void)dense;
    for (uint32_t i = 0; i < count; i++)
        to[positions[i]] += scale * values[i];
}

void as_cpu_profile(const struct as_dense *dense, bool on)
{
    (void)dense, (void)on;
}

void as_cpu_nvtx_range(const struct as_dense *dense, const char *name)
{
    (void)dense, (void)name;
}

bool as_cpu_dense_wait(const struct as_dense *dense, struct as_error *err)
{
    (void)dense, (void)err;
    return true;
}

void as_cpu_dense_close(struct as_dense *dense)
{
    (void)dense;
}

static bool open_ops(struct as_dense *dense, struct as_error *err)
{
    if (!(dense->backend = as_cpu_open(1, NULL, err)))
        return false;
    dense->ops = ((const struct as_cpu *)dense->backend)->isa->dense;
    return true;
}

void as_dense_prepare_cpu(void)
{
    as_blas_prepare();
}

bool as_dense_open_cpu(struct as_dense *dense, struct as_error *err)
{
    *dense = (struct as_dense){0};
    return as_blas_load(err) && open_ops(dense, err);
}

bool as_dense_open_naive(struct as_dense *dense, struct as_error *err)
{
    *dense = (struct as_dense){.has_naive_gemm = true};
    return open_ops(dense, err);
}
