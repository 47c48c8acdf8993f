/* The actors, and the queue of unrolls between them and the learner.
 *
 * Several actors are threads, which pause while over two batches wait. A lone actor plays on the
 * learner's thread when asked, so that nothing is left to the scheduler and a run can repeat. */
#ifndef AS_SHARDING_RL_CREW_H
#define AS_SHARDING_RL_CREW_H

#include "sharding/rl/actor.h"

struct as_crew;

/* No actor plays before the first batch is asked for. Borrows its arguments. */
struct as_crew *as_crew_create(const struct as_train_options *options,
                               const struct as_policy *policy, const struct as_course *course,
                               struct as_judge *judge, struct as_error *err);
/* Stops the actors, and waits for them. The caller has left the judge. NULL is fine. */
void as_crew_free(struct as_crew *crew);

/* The lone actor; NULL if there are several. */
struct as_actor *as_crew_soloist(struct as_crew *crew);

/* For a run that goes on from a later step, so that the actors do not draw the same tasks again. */
void as_crew_reseed(struct as_crew *crew, int64_t step);

/* Publishes the policy's weights, and then waits for a batch of unrolls, which is valid until the
 * next call. It ends when the options' stop flag is raised, and fails if any actor has. */
enum as_next as_crew_collect(struct as_crew *crew, struct as_unroll **batch, struct as_error *err);

#endif
