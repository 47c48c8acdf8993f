/* The tasks that a policy trains on. Immutable once read. */
#ifndef AS_SHARDING_RL_TASK_SET_H
#define AS_SHARDING_RL_TASK_SET_H

#include "sharding/rl/episode.h"
#include "sharding/rl/train.h"

struct as_training_task {
    struct as_policy_input lesson;
    struct as_task task;
    struct as_plan yardstick; /* a fixed plan within the caps, that others are held against */
};

struct as_task_set {
    struct as_training_task **exercises;
    size_t count, capacity;
    struct as_rows rows;
    uint64_t content; /* a hash of the tasks, in their order */
    bool is_sample;
    int64_t failures; /* tasks that were left out */
};

/* From the options' input, or else from train.txt as as-select finds it. A task that cannot be read
 * or does not fit is reported and left out. Free the course after a failure too. */
bool as_task_set_read(struct as_task_set *course, const struct as_train_options *options,
                    const struct as_observer *observer, struct as_error *err);
void as_task_set_free(struct as_task_set *course);

/* The scale over every table of every task. */
bool as_task_set_feature_stats(const struct as_task_set *course, struct as_scale *scale, struct as_error *err);

#endif
