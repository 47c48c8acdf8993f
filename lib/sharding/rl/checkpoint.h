/* A policy checkpoint: the weights under AutoShard's tensor names, and the optimizer, replay
 * buffer and actor state that resuming needs. */
#ifndef AS_SHARDING_RL_CHECKPOINT_H
#define AS_SHARDING_RL_CHECKPOINT_H

#include "sharding/rl/actor.h"
#include "sharding/rl/learner.h"

struct as_policy_checkpoint {
    struct as_learner *learner;
    const struct as_task_set *task_set;
    struct as_actor *single_actor; /* NULL if there are several actors */
    double seconds;                /* training time so far */
};

/* Writes the file atomically. */
bool as_policy_checkpoint_save(const char *path, const struct as_policy_checkpoint *state,
                               struct as_error *err);

/* Loads the weights and their metadata into a policy from as_policy_create. */
bool as_policy_checkpoint_read_policy(const char *path, struct as_policy *policy,
                                      struct as_error *err);
/* Restores a created learner and actor. The task set must be the one that was saved. */
bool as_policy_checkpoint_resume(const char *path, struct as_policy_checkpoint *state,
                                 struct as_error *err);
/* Returns the stored options as JSON, which the caller deletes. */
cJSON *as_policy_checkpoint_read_options(const char *path, struct as_error *err);

/* Whether the file is a policy checkpoint with 0 training steps. */
bool as_policy_checkpoint_is_untrained(const char *path);

#endif
