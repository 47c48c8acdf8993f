/* The learner's forward and backward pass. It recomputes the policy's outputs for some unrolls
 * under the current weights, and backpropagates the IMPALA loss through the whole network. */
#ifndef AS_SHARDING_RL_IMPALA_LOSS_H
#define AS_SHARDING_RL_IMPALA_LOSS_H

#include "sharding/rl/unroll.h"
#include "sharding/rl/vtrace.h"

/* Zero it, then set `policy` and `tables.rows`. It keeps its buffers from one call to the next. */
struct as_impala_loss {
    struct as_policy *policy;
    struct as_load_batch tables; /* a one-table load for each action of each unroll */

    const struct as_unroll *unrolls;
    int count, length, ndevices;
    struct as_deepsets_activations encodings;
    struct as_lstm_activations core;
    struct as_mlp_activations progress, critic; /* rows: [length + 1][count] */
    struct as_mlp_activations device, scorer;   /* rows: [count][length][ndevices] */
    float *sums;                                /* [ndevices][AS_ENCODING_DIM] */
    struct as_buffer memory;
};

/* Accumulates into the policy's gradients and into *losses. */
bool as_impala_loss_backward(struct as_impala_loss *loss, const struct as_unroll *unrolls,
                             int count, const struct as_loss_settings *settings,
                             struct as_losses *losses, struct as_error *err);
void as_impala_loss_free(struct as_impala_loss *loss);

#endif
