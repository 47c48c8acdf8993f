/* An episode: the policy places one task's tables, one table for each step. Training and
 * planning both use it.
 *
 *     as_episode_begin(&episode, &input, err);
 *     while (!as_episode_is_over(&episode)) {
 *         const float *logits = as_episode_logits(&episode);
 *         as_episode_place(&episode, ... a device chosen from the logits ...);
 *     }
 *
 * Tables are encoded once, and each device keeps a running sum of its tables' encodings, so the
 * cost of a step depends only on the number of devices. */
#ifndef AS_SHARDING_RL_EPISODE_H
#define AS_SHARDING_RL_EPISODE_H

#include "sharding/cost/workload.h"
#include "sharding/rl/policy.h"

/* A task as the policy sees it. */
struct as_policy_input {
    const struct as_task *task;
    uint32_t *rows;      /* for each table, the index of its feature vector */
    double *bytes;       /* for each table, the device memory that it needs */
    double common_bytes; /* memory that a device needs before it has any table */
};

/* `plan` must be table-wise. The arrays are allocated in its arena, and features are added to
 * `rows`. */
bool as_policy_input_create(struct as_policy_input *input, const struct as_task *task,
                            struct as_plan *plan, struct as_reuse_profiler *profiler,
                            struct as_feature_matrix *rows, struct as_error *err);

struct as_table_assignment {
    uint32_t table;
    int device; /* valid once the table is placed */
    double priority;
};

struct as_episode {
    const struct as_policy *policy;
    int ndevices;
    const int64_t *capacity; /* each device's memory limit, or NULL for none */

    const struct as_policy_input *input;
    struct as_table_assignment *assignments; /* in placement order */
    size_t placed, max_assignments;

    double *bytes;               /* [ndevices]: memory in use */
    uint32_t *tables_per_device; /* [ndevices] */
    float *sums;                 /* [ndevices][AS_ENCODING_DIM]: the sum of the tables' encodings */

    struct as_load_batch tables;
    struct as_deepsets_activations encodings;
    struct as_mlp_activations progress, cost, device, scorer; /* the last two: one row per device */
    struct as_lstm_activations core;
    struct as_buffer memory;
};

/* The episode borrows its arguments. Free it after a failure too. */
bool as_episode_create(struct as_episode *episode, const struct as_policy *policy,
                       const struct as_feature_matrix *rows, int ndevices, const int64_t *capacity,
                       struct as_error *err);
void as_episode_free(struct as_episode *episode);

bool as_episode_begin(struct as_episode *episode, const struct as_policy_input *input,
                      struct as_error *err);
/* Call this after the weights change. It encodes the tables again and rebuilds the devices'
 * sums. */
bool as_episode_refresh(struct as_episode *episode, struct as_error *err);

static inline bool as_episode_is_over(const struct as_episode *episode)
{
    return !episode->input || episode->placed == episode->input->task->ntables;
}

/* These three apply to the next table. as_episode_logits returns a logit for each device; it
 * advances the LSTM, so call it exactly once for each table. */
const float *as_episode_logits(struct as_episode *episode);
bool as_episode_fits(const struct as_episode *episode, int device);
void as_episode_place(struct as_episode *episode, int device);

/* The fraction of the tables that is placed before a step. It is 0 only at the first step. */
static inline float as_episode_progress(const struct as_episode *episode, size_t step)
{
    return (float)((double)step / (double)episode->input->task->ntables);
}

/* Fills a table-wise plan, giving each table the highest-scoring device on which it fits. If a
 * table fits nowhere, it retries once with the largest tables first, and then fails with
 * AS_NO_FIT. If the policy uses its cost head, `ms` receives that head's prediction for each
 * device. */
bool as_place_by_policy(struct as_plan *plan, const struct as_task *task,
                        const struct as_policy *policy, struct as_reuse_profiler *profiler,
                        double *ms, struct as_error *err);

#endif
