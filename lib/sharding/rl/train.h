/* Trains AutoShard's table placement policy with IMPALA; this is the library behind as-train.
 *
 * Actors roll out episodes, in which the policy places a task's tables one by one, and a reward
 * source scores each finished plan. The learner takes batches of unrolls and updates the policy.
 *
 *     policy         the network                    task_set     the training tasks
 *     episode        the policy on one task         reward       times or predicts a plan
 *     actor          turns episodes into unrolls    unroll       what an actor sends the learner
 *     actor_pool     actor threads and their queue  learner      the optimizer steps
 *     impala_loss    forward and backward           vtrace       the loss of one time step
 *     replay_buffer  timed loads for the cost head  checkpoint   model.safetensors
 *     run_dir        the run's folder               options      defaults and validation
 *
 *     struct as_train_options options = as_train_defaults();
 *     ... parse the command line into them, and set options.table ...
 *     bool ok = as_train(&options, stdout, observer, &failures, err);
 *
 * To plan with a trained policy, call as_policy_load and then as_place_by_policy (episode.h). */
#ifndef AS_SHARDING_RL_TRAIN_H
#define AS_SHARDING_RL_TRAIN_H

#include "core/options.h"
#include "sharding/measure/harness.h"
#include "sharding/rl/vtrace.h"

#include <stdatomic.h>

enum as_reward { AS_REWARD_MEASURED, AS_REWARD_PREDICTED };
extern const char *const as_reward_names[];

/* In a field with no default, 0 or NULL means that the option was not given. */
struct as_train_options {
    const char *input, *data_dir;
    int64_t lookup_batch_size, ndevices, max_memory;

    int reward;
    const char *cost_model;
    double balance_weight;
    struct as_harness_options harness;
    int64_t actors;

    int64_t total_steps, batch_size, unroll_length, learner_threads;
    struct as_loss_settings loss;
    double learning_rate, grad_norm_clipping;
    int64_t cost_updates, min_buf_size;
    bool disable_cost_model;
    uint64_t seed;

    const char *savedir, *xpid;
    bool resume, force, disable_checkpoint, history;
    int64_t history_every;
    double checkpoint_seconds;

    const struct as_option *table; /* the option table, used to store these fields by name */
    const atomic_int *stop;        /* when it becomes nonzero, the run saves and returns */
    void (*on_start)(void);        /* called once there is something to save; or NULL */
};

struct as_train_options as_train_defaults(void);

/* Rejects conflicting options, and warns about those that have no effect. */
bool as_train_check(const struct as_train_options *options, const struct as_observer *observer,
                    struct as_error *err);

/* For --resume: restores the task, reward and learning options from the checkpoint, allocating
 * strings in `arena`. Parse the command line again afterwards, so that explicit options win. */
bool as_train_restore_options(struct as_train_options *options, struct as_mem_arena *arena,
                              struct as_error *err);

/* Writes a progress record for each update. *failures counts the tasks that were skipped. */
bool as_train(const struct as_train_options *options, FILE *out, const struct as_observer *observer,
              int64_t *failures, struct as_error *err);

#endif
