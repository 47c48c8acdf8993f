/* The pool of actors, and the queue of unrolls between them and the learner.
 *
 * With several actors, each is a thread that blocks while more than two batches are queued. A
 * single actor runs on the learner's thread instead, which makes the run deterministic. */
#ifndef AS_SHARDING_RL_ACTOR_POOL_H
#define AS_SHARDING_RL_ACTOR_POOL_H

#include "sharding/rl/actor.h"

struct as_actor_pool;

/* No actor starts before the first as_actor_pool_collect. The pool borrows its arguments. */
struct as_actor_pool *as_actor_pool_create(const struct as_train_options *options,
                                           const struct as_policy *policy,
                                           const struct as_task_set *task_set,
                                           struct as_reward_source *rewards, struct as_error *err);
/* Stops and joins the actors. The caller must not hold the reward source's lock. NULL is fine. */
void as_actor_pool_free(struct as_actor_pool *pool);

/* Returns the only actor, or NULL if there are several. */
struct as_actor *as_actor_pool_single_actor(struct as_actor_pool *pool);

/* Mixes the step into the actors' seeds, so that a resumed run does not sample the same tasks
 * again. */
void as_actor_pool_reseed(struct as_actor_pool *pool, int64_t step);

/* Publishes the policy's weights to the actors, then waits for a batch of unrolls, which stays
 * valid until the next call. Returns AS_NEXT_END once options->stop is set, and fails if any
 * actor has failed. */
enum as_next as_actor_pool_collect(struct as_actor_pool *pool, struct as_unroll **batch,
                                   struct as_error *err);

#endif
