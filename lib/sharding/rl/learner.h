/* The learner: each batch of unrolls gives one step on the policy's loss, and then several on the
 * cost head's. Both kinds share one Adam. */
#ifndef AS_SHARDING_RL_LEARNER_H
#define AS_SHARDING_RL_LEARNER_H

#include "nn/adam.h"
#include "sharding/rl/impala_loss.h"
#include "sharding/rl/train.h"

struct as_learner {
    const struct as_train_options *options;
    struct as_policy *policy;
    struct as_adam adam;
    struct as_replay_buffer ring;
    int64_t steps, updates, episodes;

    struct as_team *team;
    struct as_share *shares; /* of a batch, one for each thread */
    int nshares;
    struct as_row_batch loads;
    struct as_sum_pass costs;
};

/* What one update saw. */
struct as_update {
    struct as_episode_stats tally;
    struct as_losses losses;
    double learning_rate;
    double cost_loss; /* the last cost step's mean squared error in ms^2; NaN if there was none */
};

/* Borrows its arguments. Free it after a failure too. */
bool as_learner_create(struct as_learner *learner, const struct as_train_options *options,
                       struct as_policy *policy, const struct as_rows *rows, struct as_error *err);
void as_learner_free(struct as_learner *learner);

/* Takes the timed loads out of the unrolls. */
bool as_learner_update(struct as_learner *learner, struct as_unroll *batch,
                       struct as_update *update, struct as_error *err);

#endif
