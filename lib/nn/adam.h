/* Adam with gradient clipping, matching PyTorch 2's optim.Adam and clip_grad_norm_. Each tensor
 * has its own step count, and a tensor without a gradient is skipped. */
#ifndef AS_NN_ADAM_H
#define AS_NN_ADAM_H

#include "nn/params.h"

struct as_adam {
    struct as_params *params;
    double beta1, beta2, epsilon; /* 0.9, 0.999 and 1e-8 by default */
    int64_t *steps;               /* for each tensor */
    struct as_buffer exp_avg, exp_avg_sq;
    struct as_buffer squared_norm; /* one double: the gradients' squared norm */
};

/* Free it after a failure too. */
bool as_adam_create(struct as_adam *adam, struct as_params *params, struct as_error *err);
void as_adam_free(struct as_adam *adam);

/* Clips the gradients to a global norm of `max_norm` (0 disables clipping), updates the weights
 * and zeroes the gradients. If the gradients are not finite, it fails and changes no weight. */
bool as_adam_step(struct as_adam *adam, double learning_rate, double max_norm,
                  struct as_error *err);

/* Saving adds one I64 tensor and then F32 ones, two for each parameter. */
bool as_adam_save(const struct as_adam *adam, struct as_safetensors_writer *writer,
                  struct as_error *err);
bool as_adam_load(struct as_adam *adam, const struct as_safetensors *file, struct as_error *err);

#endif
