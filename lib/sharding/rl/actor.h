/* An actor plays episodes back to back with its own copy of the policy, and cuts them into unrolls.
 */
#ifndef AS_SHARDING_RL_ACTOR_H
#define AS_SHARDING_RL_ACTOR_H

#include "sharding/rl/reward.h"
#include "sharding/rl/unroll.h"

struct as_actor {
    int number;
    const struct as_task_set *course;
    struct as_reward_source *judge;
    struct as_policy policy;
    struct as_random random;
    size_t exercise;
    struct as_episode episode;
};

/* It must then stay where it is. Free it after a failure too. */
bool as_actor_create(struct as_actor *actor, int number, const struct as_policy *policy,
                     const struct as_task_set *course, struct as_reward_source *judge, uint64_t seed,
                     struct as_error *err);
void as_actor_free(struct as_actor *actor);

/* Fills an unroll. It gives up, with AS_NEXT_END, if either flag is up before a plan is timed. */
enum as_next as_actor_rollout(struct as_actor *actor, struct as_unroll *unroll,
                           const atomic_int *const stops[2], struct as_error *err);

/* Where it stands between two unrolls, as tensors of 4-byte elements. Loading keeps only the random
 * numbers if the episode under way was for other devices. */
bool as_actor_save(const struct as_actor *actor, struct as_safetensors_writer *writer,
                   struct as_error *err);
bool as_actor_load(struct as_actor *actor, const struct as_safetensors *file, struct as_error *err);

#endif
