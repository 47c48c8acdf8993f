/* The learner's pass over some unrolls: the policy's outputs again, under its present weights, and
 * the gradient of IMPALA's loss through all of it. */
#ifndef AS_SHARDING_RL_IMPALA_LOSS_H
#define AS_SHARDING_RL_IMPALA_LOSS_H

#include "sharding/rl/unroll.h"
#include "sharding/rl/vtrace.h"

/* Zero it, and set `policy` and the rows of `tables`. It keeps its memory from pass to pass. */
struct as_impala_loss {
    struct as_policy *policy;
    struct as_row_batch tables; /* a load for each move of each unroll */

    const struct as_unroll *unrolls;
    int count, length, ndevices;
    struct as_sum_pass codes;
    struct as_lstm_activations core;
    struct as_mlp_activations progress, critic; /* rows: [length + 1][count] */
    struct as_mlp_activations device, scorer;   /* rows: [count][length][ndevices] */
    float *sums;                         /* [ndevices][AS_CODE] */
    struct as_buffer memory;
};

/* Adds to the policy's gradients, and to the losses. */
bool as_impala_loss(struct as_impala_loss *replay, const struct as_unroll *unrolls, int count,
               const struct as_loss_settings *settings, struct as_losses *losses,
               struct as_error *err);
void as_impala_loss_free(struct as_impala_loss *replay);

#endif
