/* An actor runs episodes back to back with its own copy of the policy, and splits the resulting
 * stream of steps into fixed-length unrolls. */
#ifndef AS_SHARDING_RL_ACTOR_H
#define AS_SHARDING_RL_ACTOR_H

#include "sharding/rl/reward.h"
#include "sharding/rl/unroll.h"

struct as_actor {
    int number;
    const struct as_task_set *task_set;
    struct as_reward_source *rewards;
    struct as_policy policy;
    struct as_random random;
    size_t task_index; /* of the current episode, in the task set */
    struct as_episode episode;
};

/* The actor points into itself, so it must not be moved. Free it after a failure too. */
bool as_actor_create(struct as_actor *actor, int number, const struct as_policy *policy,
                     const struct as_task_set *task_set, struct as_reward_source *rewards,
                     uint64_t seed, struct as_error *err);
void as_actor_free(struct as_actor *actor);

/* Fills an unroll. Returns AS_NEXT_END if either stop flag is set when an episode is about to be
 * scored. Either pointer may be NULL. */
enum as_next as_actor_rollout(struct as_actor *actor, struct as_unroll *unroll,
                              const atomic_int *const stops[2], struct as_error *err);

/* Saves or restores its state between two unrolls, as tensors of 4-byte elements. If the saved
 * episode was for another number of devices, loading restores only the random generator. */
bool as_actor_save(const struct as_actor *actor, struct as_safetensors_writer *writer,
                   struct as_error *err);
bool as_actor_load(struct as_actor *actor, const struct as_safetensors *file, struct as_error *err);

#endif
