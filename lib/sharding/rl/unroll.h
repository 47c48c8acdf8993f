/* What an actor hands to the learner: a fixed number of steps, cut from its episodes wherever they
 * fall. */
#ifndef AS_SHARDING_RL_UNROLL_H
#define AS_SHARDING_RL_UNROLL_H

#include "sharding/rl/policy.h"
#include "sharding/rl/replay_buffer.h"

struct as_action {
    uint32_t row; /* of the table's features */
    int device;
    float progress, reward;
    bool ends; /* its episode */
};

/* Sums over the episodes that ended. All but the return leave out those that broke a cap. */
struct as_episode_stats {
    double episodes, overflows, returns, balance, slowest_ms;
};

struct as_unroll {
    int length, ndevices;
    /* First the `earlier` moves of the episode under way, then its own, and then the next table. */
    struct as_action *moves;
    size_t earlier, room;
    float state[AS_CORE_STATE]; /* the LSTM's, at its start */
    float *inputs;              /* [length][ndevices][AS_DEVICE_INPUTS], as the actor saw them */
    float *logits;              /* [length][ndevices]; -INFINITY where the table did not fit */
    struct as_replay_buffer loads;
    struct as_episode_stats tally;
};

/* Some empty unrolls, or NULL. */
struct as_unroll *as_unrolls_create(size_t count, int length, int ndevices, struct as_error *err);
void as_unrolls_free(struct as_unroll *unrolls, size_t count);

#endif
