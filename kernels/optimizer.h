/* The arithmetic of the optimizers that optimizer_table.h lists. A trainer computes a step's
 * hyperparameters and clipping factor here, and the backends update each element with the macros
 * below. */
#ifndef AS_KERNELS_OPTIMIZER_H
#define AS_KERNELS_OPTIMIZER_H

#include "kernels/backend.h"

#include <math.h>

/* Steps are numbered from 1. */
static inline struct as_hparams as_hparams_at(int64_t step, double learning_rate, double epsilon,
                                              double beta1, double beta2)
{
    const struct as_hparams hparams = {
        .learning_rate = (float)learning_rate,
        .epsilon = (float)epsilon,
        .beta1 = (float)beta1,
        .beta2 = (float)beta2,
        .bias_correction1 = (float)(1 / (1 - pow(beta1, (double)step))),
        .bias_correction2 = (float)(1 / (1 - pow(beta2, (double)step)))};
    return hparams;
}

/* The factor that clips a global gradient norm, as in PyTorch's clip_grad_norm_. 0 means no
 * limit. */
static inline double as_clipping_factor(double norm, double max_norm)
{
    return max_norm > 0 ? fmin(1, max_norm / (norm + 1e-6)) : 1;
}

/* These are macros so that they serve both floats and SIMD vectors; `root` is the type's square
 * root. The first two give Adam's moments after a gradient g. */
#define AS_ADAM_FIRST_MOMENT(hparams, m, g) ((hparams).beta1 * (m) + (1 - (hparams).beta1) * (g))
#define AS_ADAM_SECOND_MOMENT(hparams, v, g)                                                       \
    ((hparams).beta2 * (v) + (1 - (hparams).beta2) * (g) * (g))
#define AS_ADAM_STEP(hparams, m, v, root)                                                          \
    ((m) * (hparams).bias_correction1 /                                                            \
     (root((v) * (hparams).bias_correction2) + (hparams).epsilon))
#define AS_ADAGRAD_DIVISOR(hparams, v, root) (root(v) + (hparams).epsilon)

#endif
