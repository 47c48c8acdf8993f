/* The LSTM cell and the loss, one element at a time. Every backend compiles this same code. */
#ifndef AS_KERNELS_DENSE_FORMULAS_H
#define AS_KERNELS_DENSE_FORMULAS_H

#include "kernels/dense.h"
#include "kernels/scalar.h"

#include <math.h>

AS_HOST_DEVICE static inline float as_sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

/* As accurate as tanhf in absolute error, in a third of the time. */
AS_HOST_DEVICE static inline float as_fast_tanh(float x)
{
    return 2 * as_sigmoid(2 * x) - 1;
}

AS_HOST_DEVICE static inline void as_lstm_unit(const struct as_lstm_cell *cell, size_t row,
                                               size_t unit)
{
    const size_t n = (size_t)cell->hidden, at = n * row + unit;
    float *gates = cell->gates + 4 * n * row + unit;
    const float i = gates[0] = as_sigmoid(gates[0]);
    const float f = gates[n] = as_sigmoid(gates[n]);
    const float g = gates[2 * n] = as_fast_tanh(gates[2 * n]);
    const float o = gates[3 * n] = as_sigmoid(gates[3 * n]);
    cell->c[at] = f * cell->c_before[at] + i * g;
    cell->h[at] = o * as_fast_tanh(cell->c[at]);
}

AS_HOST_DEVICE static inline void as_lstm_unit_backward(const struct as_lstm_cell *cell, size_t row,
                                                        size_t unit, const float *dh, float *dc)
{
    const size_t n = (size_t)cell->hidden, at = n * row + unit;
    float *gates = cell->gates + 4 * n * row + unit;
    const float i = gates[0], f = gates[n], g = gates[2 * n], o = gates[3 * n];
    const float tanh_c = as_fast_tanh(cell->c[at]);
    const float total = dc[at] + dh[at] * o * (1 - tanh_c * tanh_c);
    gates[0] = total * g * i * (1 - i);
    gates[n] = total * cell->c_before[at] * f * (1 - f);
    gates[2 * n] = total * i * (1 - g * g);
    gates[3 * n] = dh[at] * tanh_c * o * (1 - o);
    dc[at] = total * f;
}

struct as_bce_result {
    float loss, gradient;
    bool is_correct;
};

/* Binary cross-entropy, in a form that overflows for no finite logit. An infinite logit has
 * overflowed already, so its gradient is NaN, which the loss scaler detects. A logit of 0 predicts
 * the label 0. */
AS_HOST_DEVICE static inline struct as_bce_result as_bce_with_logits(float logit, float label)
{
    const float odds = expf(-fabsf(logit));
    const struct as_bce_result score = {
        (logit > 0 ? logit : 0) - logit * label + log1pf(odds),
        (logit > 0 ? 1 : odds) / (1 + odds) - label + 0 * logit,
        (logit > 0) == (label > 0.5F),
    };
    return score;
}

#endif
