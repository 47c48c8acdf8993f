/* An unroll is what an actor sends to the learner: a fixed number of consecutive steps, which
 * may start and end in the middle of an episode. */
#ifndef AS_SHARDING_RL_UNROLL_H
#define AS_SHARDING_RL_UNROLL_H

#include "sharding/rl/policy.h"
#include "sharding/rl/replay_buffer.h"

struct as_action {
    uint32_t row; /* the index of the table's feature vector */
    int device;
    float progress, reward;
    bool done; /* this action ends its episode */
};

/* Sums over the episodes that ended. Balance and latency exclude those over the memory limit. */
struct as_episode_stats {
    double episodes, over_limit, returns, balance, max_ms;
};

struct as_unroll {
    int length, ndevices;
    /* The `prefix_length` earlier actions of the episode in progress, then `length` actions of
     * this unroll, then the next table, from which the value is bootstrapped. */
    struct as_action *actions;
    size_t prefix_length, capacity;
    float state[AS_CORE_STATE]; /* the LSTM's state before the first step */
    float *inputs;              /* [length][ndevices][AS_DEVICE_INPUTS], as the actor saw them */
    float *logits;              /* [length][ndevices]; -INFINITY where the table did not fit */
    struct as_replay_buffer loads;
    struct as_episode_stats stats;
};

/* Returns `count` empty unrolls, or NULL on failure. */
struct as_unroll *as_unrolls_create(size_t count, int length, int ndevices, struct as_error *err);
void as_unrolls_free(struct as_unroll *unrolls, size_t count);

#endif
