/* Says how good a plan is, from timings on the rig or from a cost model. Actors share one judge.
 *
 * The reward is partly balance, and partly speed: the mean load of the task's yardstick plan over
 * the plan's slowest. Balance alone would give full marks to a plan that is slow everywhere, and
 * none to any plan with an idle device. */
#ifndef AS_SHARDING_RL_REWARD_H
#define AS_SHARDING_RL_REWARD_H

#include "sharding/rl/task_set.h"

struct as_reward_source;

/* Borrows its arguments. */
struct as_reward_source *as_reward_source_open(const struct as_train_options *options,
                               const struct as_task_set *course, const struct as_dense *dense,
                               const struct as_observer *observer, struct as_error *err);
void as_reward_source_close(struct as_reward_source *judge); /* NULL is fine */

/* One for each GPU, or else as many as were asked for. */
int as_reward_source_num_actors(const struct as_reward_source *judge);
/* What its times are: measured, predicted, or on an emulated GPU simulated. */
const char *as_reward_source_name(const struct as_reward_source *judge);
const struct as_conditions *as_reward_source_conditions(const struct as_reward_source *judge);

/* Timings on the CPU need the machine to themselves. So every thread of a run does its work between
 * these two calls, and a timing waits until all the others have left. */
void as_reward_source_lock_shared(struct as_reward_source *judge);
void as_reward_source_unlock_shared(struct as_reward_source *judge);

struct as_plan_reward {
    double *ms; /* the caller's room, for each device */
    double reward, balance, slowest_ms;
};

/* Of a table-wise plan for exercise number `exercise`. The caller has entered. */
bool as_reward_source_evaluate(struct as_reward_source *judge, int actor, size_t exercise, const struct as_plan *plan,
                   struct as_plan_reward *verdict, struct as_error *err);

#endif
