/* The reward source scores a finished plan, from measured latencies or from a cost model. All
 * actors share one. With w as --balance-weight:
 *
 *     reward = w * balance + (1 - w) * (mean latency of the reference plan / max latency)
 *
 * Balance alone would give full marks to a plan that is slow on every device, and nothing to any
 * plan with an idle device. */
#ifndef AS_SHARDING_RL_REWARD_H
#define AS_SHARDING_RL_REWARD_H

#include "sharding/rl/task_set.h"

struct as_reward_source;

/* The source borrows its arguments. */
struct as_reward_source *as_reward_source_open(const struct as_train_options *options,
                                               const struct as_task_set *task_set,
                                               const struct as_dense *dense,
                                               const struct as_observer *observer,
                                               struct as_error *err);
void as_reward_source_close(struct as_reward_source *source); /* NULL is fine */

/* The number of actors to run: one for each GPU, or --num-actors on the CPU. */
int as_reward_source_num_actors(const struct as_reward_source *source);
/* Returns "measured", "predicted", or "simulated" for an emulated GPU. */
const char *as_reward_source_name(const struct as_reward_source *source);
const struct as_provenance *as_reward_source_provenance(const struct as_reward_source *source);

/* A timing on the CPU needs an otherwise idle machine. Every thread of a run therefore holds
 * this readers-writer lock in shared mode while it computes, and a timing takes it exclusively.
 * With other rewards the calls do nothing. */
void as_reward_source_lock_shared(struct as_reward_source *source);
void as_reward_source_unlock_shared(struct as_reward_source *source);

struct as_plan_reward {
    double *ms; /* each device's latency; the caller allocates it */
    double reward, balance, max_ms;
};

/* Scores a table-wise plan for a task of the set. The caller must hold the shared lock. */
bool as_reward_source_evaluate(struct as_reward_source *source, int actor, size_t task_index,
                               const struct as_plan *plan, struct as_plan_reward *result,
                               struct as_error *err);

#endif
