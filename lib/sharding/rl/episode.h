/* One walk of the policy through a task, a table at a time. Training and planning share it.
 *
 *     as_episode_begin(&episode, &lesson, err);
 *     while (!as_episode_is_over(&episode)) {
 *         as_episode_logits(&episode);
 *         as_episode_place(&episode, ... a device, by its logit ...);
 *     }
 *
 * Tables are encoded once, and each device keeps its sum, so a step's work depends only on the
 * number of devices. */
#ifndef AS_SHARDING_RL_EPISODE_H
#define AS_SHARDING_RL_EPISODE_H

#include "sharding/cost/workload.h"
#include "sharding/rl/policy.h"

/* A task as the policy sees it. */
struct as_policy_input {
    const struct as_task *task;
    uint32_t *rows;      /* each table's features */
    double *bytes;       /* and what it takes of a device's cap */
    double common_bytes; /* that every device starts with */
};

/* `plan` is a table-wise one. The lesson's arrays live in its pool. */
bool as_policy_input_create(struct as_policy_input *lesson, const struct as_task *task, struct as_plan *plan,
                      struct as_profiler *profiler, struct as_rows *rows, struct as_error *err);

struct as_table_assignment {
    uint32_t table;
    int device; /* once it is placed */
    double priority;
};

struct as_episode {
    const struct as_policy *policy;
    int ndevices;
    const int64_t *capacity; /* for each device, or NULL */

    const struct as_policy_input *lesson;
    struct as_table_assignment *turns; /* in the order of placing */
    size_t placed, room;

    double *bytes; /* for each device */
    uint32_t *held;
    float *sums;

    struct as_row_batch tables;
    struct as_sum_pass codes;
    struct as_mlp_activations progress, cost, device, scorer; /* the last two have a row for each device */
    struct as_lstm_activations core;
    struct as_buffer memory;
};

/* It borrows everything. Free it after a failure too. */
bool as_episode_create(struct as_episode *episode, const struct as_policy *policy,
                       const struct as_rows *rows, int ndevices, const int64_t *capacity,
                       struct as_error *err);
void as_episode_free(struct as_episode *episode);

bool as_episode_begin(struct as_episode *episode, const struct as_policy_input *lesson,
                      struct as_error *err);
/* After the weights have changed: encodes the tables anew, and adds up those already placed. */
bool as_episode_refresh(struct as_episode *episode, struct as_error *err);

static inline bool as_episode_is_over(const struct as_episode *episode)
{
    return !episode->lesson || episode->placed == episode->lesson->task->ntables;
}

/* These are about the next table. Looking, once for each, gives every device's logit. */
const float *as_episode_logits(struct as_episode *episode);
bool as_episode_fits(const struct as_episode *episode, int device);
void as_episode_place(struct as_episode *episode, int device);

/* How far along it is at a step: 0 only at the first. */
static inline float as_episode_progress(const struct as_episode *episode, size_t step)
{
    return (float)((double)step / (double)episode->lesson->task->ntables);
}

/* Sets the devices of a table-wise plan, each time to the best-scored one with room. If a table is
 * left with none, it tries once more with the largest tables first, and then fails with AS_NO_FIT.
 * A policy that uses its cost head also leaves that head's time for each device in `ms`. */
bool as_place_by_policy(struct as_plan *plan, const struct as_task *task,
                        const struct as_policy *policy, struct as_profiler *profiler, double *ms,
                        struct as_error *err);

#endif
