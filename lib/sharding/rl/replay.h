/* The learner's pass over some unrolls: the policy's outputs again, under its present weights, and
 * the gradient of IMPALA's loss through all of it. */
#ifndef AS_SHARDING_RL_REPLAY_H
#define AS_SHARDING_RL_REPLAY_H

#include "sharding/rl/unroll.h"
#include "sharding/rl/vtrace.h"

/* Zero it, and set `policy` and the rows of `tables`. It keeps its memory from pass to pass. */
struct as_replay {
    struct as_policy *policy;
    struct as_row_batch tables; /* a load for each move of each unroll */

    const struct as_unroll *unrolls;
    int count, length, ndevices;
    struct as_sum_pass codes;
    struct as_lstm_pass core;
    struct as_mlp_pass progress, critic; /* rows: [length + 1][count] */
    struct as_mlp_pass device, scorer;   /* rows: [count][length][ndevices] */
    float *sums;                         /* [ndevices][AS_CODE] */
    struct as_buffer memory;
};

/* Adds to the policy's gradients, and to the losses. */
bool as_replay(struct as_replay *replay, const struct as_unroll *unrolls, int count,
               const struct as_loss_settings *settings, struct as_losses *losses,
               struct as_error *err);
void as_replay_free(struct as_replay *replay);

#endif
