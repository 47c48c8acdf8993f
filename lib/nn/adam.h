/* Adam with gradient clipping, as PyTorch 2 has them: each tensor counts its own steps, and one
 * that the last backward passes did not reach is left alone. */
#ifndef AS_NN_ADAM_H
#define AS_NN_ADAM_H

#include "nn/params.h"

struct as_adam {
    struct as_params *params;
    double beta1, beta2, epsilon; /* 0.9, 0.999 and 1e-8, until changed */
    int64_t *steps;               /* for each tensor */
    struct as_buffer first, second;
    struct as_buffer squares; /* one double, to sum the gradients' in */
};

/* Free it after a failure too. */
bool as_adam_create(struct as_adam *adam, struct as_params *params, struct as_error *err);
void as_adam_free(struct as_adam *adam);

/* Scales the gradients down to a joint norm of `clip`, if that is above 0, steps, and clears them.
 * Fails, and changes no weight, if they are not finite. */
bool as_adam_step(struct as_adam *adam, double learning_rate, double clip, struct as_error *err);

/* Saving adds one I64 tensor and then F32 ones, two for each parameter. */
bool as_adam_save(const struct as_adam *adam, struct as_safetensors_writer *writer,
                  struct as_error *err);
bool as_adam_load(struct as_adam *adam, const struct as_safetensors *file, struct as_error *err);

#endif
