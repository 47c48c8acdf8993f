/* as-train: IMPALA on AutoShard's policy. The parts, from the bottom:
 *
 *     course    the tasks                     actor     plays episodes, and cuts unrolls
 *     judge     times plans, gives rewards    crew      runs the actors
 *     replay    the loss and its gradient     learner   the updates
 *     checkpoint, journal: what the run's folder holds */
#ifndef AS_SHARDING_RL_TRAIN_H
#define AS_SHARDING_RL_TRAIN_H

#include "core/options.h"
#include "sharding/measure/harness.h"
#include "sharding/rl/vtrace.h"

#include <stdatomic.h>

enum as_reward { AS_REWARD_MEASURED, AS_REWARD_PREDICTED };
extern const char *const as_reward_names[];

/* Where there is no default, a number that is 0 or a string that is NULL was not given. */
struct as_train_options {
    const char *input, *data_dir;
    int64_t lookup_batch_size, ndevices, max_memory;

    int reward;
    const char *cost_model;
    double balance_weight;
    struct as_harness_options rig;
    int64_t actors;

    int64_t total_steps, batch_size, unroll_length, learner_threads;
    struct as_loss_settings loss;
    double learning_rate, grad_norm_clipping;
    int64_t cost_updates, min_buf_size;
    bool disable_cost_model;
    uint64_t seed;

    const char *savedir, *xpid;
    bool resume, disable_checkpoint, history;
    int64_t history_every;
    double checkpoint_seconds;

    const struct as_option *table; /* that points into these, so that they can be stored by name */
    const atomic_int *stop;        /* once it is not 0, the run saves and returns */
    void (*on_start)(void);        /* called once there is something to save; or NULL */
};

struct as_train_options as_train_defaults(void);

/* Refuses options that do not go together, and gives notice of those that will do nothing. */
bool as_train_check(const struct as_train_options *options, const struct as_observer *observer,
                    struct as_error *err);

/* For --resume: sets the options that shape the learning to those in the checkpoint. Strings then
 * lie in `pool`. Parse the command line again afterwards, so that it has the last word. */
bool as_train_restore_options(struct as_train_options *options, struct as_pool *pool, struct as_error *err);

/* Writes a record for each update, and counts the tasks that had to be left out. */
bool as_train(const struct as_train_options *options, FILE *out, const struct as_observer *observer,
              int64_t *failures, struct as_error *err);

#endif
