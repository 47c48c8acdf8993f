/* The arithmetic of the optimizers, whose rules optimizer_table.h states. A trainer works out a
 * step's rates and clipping here, and the backends move each element by the formulas below. */
#ifndef AS_KERNELS_OPTIMIZER_H
#define AS_KERNELS_OPTIMIZER_H

#include "kernels/backend.h"

#include <math.h>

/* For the step of this number, from 1. */
static inline struct as_hparams as_hparams_at(int64_t step, double learning_rate, double epsilon,
                                          double beta1, double beta2)
{
    const struct as_hparams rates = {
        (float)learning_rate,
        (float)epsilon,
        (float)beta1,
        (float)beta2,
        (float)(1 / (1 - pow(beta1, (double)step))),
        (float)(1 / (1 - pow(beta2, (double)step))),
    };
    return rates;
}

/* What brings gradients of this joint norm down to `most`, as in PyTorch. 0 is no limit. */
static inline double as_clipping_factor(double norm, double most)
{
    return most > 0 ? fmin(1, most / (norm + 1e-6)) : 1;
}

/* Macros, since they serve floats and the CPU's vectors alike; `root` is the type's square root.
 * The first two give Adam's moments after a gradient g. */
#define AS_ADAM_FIRST_MOMENT(rates, m, g) ((rates).beta1 * (m) + (1 - (rates).beta1) * (g))
#define AS_ADAM_SECOND_MOMENT(rates, v, g) ((rates).beta2 * (v) + (1 - (rates).beta2) * (g) * (g))
#define AS_ADAM_STEP(rates, m, v, root)                                                            \
    ((m) * (rates).unbias1 / (root((v) * (rates).unbias2) + (rates).epsilon))
#define AS_ADAGRAD_DIVISOR(rates, v, root) (root(v) + (rates).epsilon)

#endif
