/* The actors, and the queue of unrolls between them and the learner.
 *
 * Several actors are threads, which pause while over two batches wait. A lone actor plays on the
 * learner's thread when asked, so that nothing is left to the scheduler and a run can repeat. */
#ifndef AS_SHARDING_RL_ACTOR_POOL_H
#define AS_SHARDING_RL_ACTOR_POOL_H

#include "sharding/rl/actor.h"

struct as_actor_pool;

/* No actor plays before the first batch is asked for. Borrows its arguments. */
struct as_actor_pool *as_actor_pool_create(const struct as_train_options *options,
                               const struct as_policy *policy, const struct as_task_set *course,
                               struct as_reward_source *judge, struct as_error *err);
/* Stops the actors, and waits for them. The caller has left the judge. NULL is fine. */
void as_actor_pool_free(struct as_actor_pool *crew);

/* The lone actor; NULL if there are several. */
struct as_actor *as_actor_pool_single_actor(struct as_actor_pool *crew);

/* For a run that goes on from a later step, so that the actors do not draw the same tasks again. */
void as_actor_pool_reseed(struct as_actor_pool *crew, int64_t step);

/* Publishes the policy's weights, and then waits for a batch of unrolls, which is valid until the
 * next call. It ends when the options' stop flag is raised, and fails if any actor has. */
enum as_next as_actor_pool_collect(struct as_actor_pool *crew, struct as_unroll **batch, struct as_error *err);

#endif
