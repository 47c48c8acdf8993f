/* The learner. Each batch of unrolls gives one optimizer step on the IMPALA loss, followed by
 * several on the cost head's regression loss. Both use the same Adam state. */
#ifndef AS_SHARDING_RL_LEARNER_H
#define AS_SHARDING_RL_LEARNER_H

#include "nn/adam.h"
#include "sharding/rl/impala_loss.h"
#include "sharding/rl/train.h"

struct as_learner {
    const struct as_train_options *options;
    struct as_policy *policy;
    struct as_adam adam;
    struct as_replay_buffer replay_buffer;
    int64_t steps, updates, episodes;

    struct as_thread_pool *thread_pool;
    struct as_learner_thread *threads;
    int nthreads;
    struct as_load_batch loads; /* the cost head's mini-batch */
    struct as_deepsets_activations costs;
};

/* The statistics of one update. */
struct as_learner_stats {
    struct as_episode_stats stats;
    struct as_losses losses;
    double learning_rate;
    double cost_loss; /* MSE of the last cost-head step, in ms^2; NaN if there was none */
};

/* The learner borrows its arguments. Free it after a failure too. */
bool as_learner_create(struct as_learner *learner, const struct as_train_options *options,
                       struct as_policy *policy, const struct as_feature_matrix *rows,
                       struct as_error *err);
void as_learner_free(struct as_learner *learner);

/* Runs one update, and moves the unrolls' timed loads into the replay buffer. */
bool as_learner_update(struct as_learner *learner, struct as_unroll *batch,
                       struct as_learner_stats *update, struct as_error *err);

#endif
