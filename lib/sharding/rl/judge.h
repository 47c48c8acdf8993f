/* Says how good a plan is, from timings on the rig or from a cost model. Actors share one judge.
 *
 * The reward is partly balance, and partly speed: the mean load of the task's yardstick plan over
 * the plan's slowest. Balance alone would give full marks to a plan that is slow everywhere, and
 * none to any plan with an idle device. */
#ifndef AS_SHARDING_RL_JUDGE_H
#define AS_SHARDING_RL_JUDGE_H

#include "sharding/rl/course.h"

struct as_judge;

/* Borrows its arguments. */
struct as_judge *as_judge_open(const struct as_train_options *options,
                               const struct as_course *course, const struct as_dense *dense,
                               const struct as_observer *observer, struct as_error *err);
void as_judge_close(struct as_judge *judge); /* NULL is fine */

/* One for each GPU, or else as many as were asked for. */
int as_judge_actors(const struct as_judge *judge);
/* What its times are: measured, predicted, or on an emulated GPU simulated. */
const char *as_judge_source(const struct as_judge *judge);
const struct as_conditions *as_judge_conditions(const struct as_judge *judge);

/* Timings on the CPU need the machine to themselves. So every thread of a run does its work between
 * these two calls, and a timing waits until all the others have left. */
void as_judge_enter(struct as_judge *judge);
void as_judge_leave(struct as_judge *judge);

struct as_verdict {
    double *ms; /* the caller's room, for each device */
    double reward, balance, slowest_ms;
};

/* Of a table-wise plan for exercise number `exercise`. The caller has entered. */
bool as_judge_plan(struct as_judge *judge, int actor, size_t exercise, const struct as_plan *plan,
                   struct as_verdict *verdict, struct as_error *err);

#endif
