/* A checkpoint: the policy, under AutoShard's tensor names, and all that training needs to go on.
 */
#ifndef AS_SHARDING_RL_CHECKPOINT_H
#define AS_SHARDING_RL_CHECKPOINT_H

#include "sharding/rl/actor.h"
#include "sharding/rl/learner.h"

struct as_policy_checkpoint {
    struct as_learner *learner;
    const struct as_task_set *course;
    struct as_actor *soloist; /* or NULL */
    double seconds;           /* of training, so far */
};

/* The file appears whole or not at all. */
bool as_policy_checkpoint_save(const char *path, const struct as_policy_checkpoint *state, struct as_error *err);

/* Each reads one part: into a created policy; into a created learner and soloist, whose course must
 * be the one that was saved; and the options, as JSON for the caller to delete. */
bool as_policy_checkpoint_read_policy(const char *path, struct as_policy *policy, struct as_error *err);
bool as_policy_checkpoint_resume(const char *path, struct as_policy_checkpoint *state, struct as_error *err);
cJSON *as_policy_checkpoint_read_options(const char *path, struct as_error *err);

/* Whether it is one of ours that has not learnt anything yet. */
bool as_policy_checkpoint_is_untrained(const char *path);

#endif
