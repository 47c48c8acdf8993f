/* The set of tasks that a policy trains on. It is immutable once read, so threads may share it. */
#ifndef AS_SHARDING_RL_TASK_SET_H
#define AS_SHARDING_RL_TASK_SET_H

#include "sharding/rl/episode.h"
#include "sharding/rl/train.h"

struct as_training_task {
    struct as_policy_input input;
    struct as_task task;
    struct as_plan reference_plan; /* a fixed plan that fits in memory; see reward.h */
};

struct as_task_set {
    struct as_training_task **tasks;
    size_t count, capacity;
    struct as_feature_matrix rows; /* the distinct feature vectors of all tables */
    uint64_t content;              /* a hash of the tasks, in their order */
    bool is_sample;                /* some task came from the built-in sample */
    int64_t failures;              /* tasks that were skipped */
};

/* Reads options->input, or else train.txt where as-select would find it. A task that cannot be
 * read or does not fit in memory is reported and skipped. Free the set after a failure too. */
bool as_task_set_read(struct as_task_set *task_set, const struct as_train_options *options,
                      const struct as_observer *observer, struct as_error *err);
void as_task_set_free(struct as_task_set *task_set);

/* Computes the feature normalization over every table of every task. */
bool as_task_set_feature_stats(const struct as_task_set *task_set, struct as_normalizer *scale,
                               struct as_error *err);

#endif
