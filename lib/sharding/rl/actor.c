/* Rollouts with a stochastic policy, and the actor state that a checkpoint holds. */
#include "sharding/rl/actor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool as_actor_create(struct as_actor *actor, int number, const struct as_policy *policy,
                     const struct as_task_set *task_set, struct as_reward_source *rewards,
                     uint64_t seed, struct as_error *err)
{
    const struct as_plan *first_plan = &task_set->tasks[0]->reference_plan;
    *actor =
        (struct as_actor){.number = number,
                          .task_set = task_set,
                          .rewards = rewards,
                          .random = as_random_stream(as_hash(seed, (uint64_t)number), "actor")};
    return as_policy_clone(&actor->policy, policy, err) &&
           as_episode_create(&actor->episode, &actor->policy, &task_set->rows, first_plan->ndevices,
                             first_plan->capacity[AS_HBM], err);
}

void as_actor_free(struct as_actor *actor)
{
    as_episode_free(&actor->episode);
    as_policy_free(&actor->policy);
}

/* Samples a device from the softmax over those on which the next table fits, and leaves the
 * masked logits in `logits`. If it fits nowhere, nothing is masked and the episode is penalized
 * instead. */
static int sample_device(struct as_actor *a, float *logits)
{
    struct as_episode *e = &a->episode;
    const float *scores = as_episode_logits(e);
    bool fits_somewhere = false;
    for (int d = 0; d < e->ndevices; d++)
        fits_somewhere |= as_episode_fits(e, d);
    for (int d = 0; d < e->ndevices; d++)
        logits[d] = fits_somewhere && !as_episode_fits(e, d) ? -INFINITY : scores[d];

    const double log_sum = as_masked_logsumexp(logits, logits, e->ndevices);
    double left = as_random_real(&a->random);
    int device = 0;
    for (int d = 0; d < e->ndevices && left >= 0; d++) {
        left -= exp(logits[d] - log_sum);
        device = logits[d] == -INFINITY ? device : d;
    }
    return device;
}

/* Stores each non-empty device's tables and latency, as training data for the cost head. */
static bool record_loads(const struct as_episode *e, const double *ms,
                         struct as_replay_buffer *replay_buffer, struct as_error *err)
{
    for (int d = 0; d < e->ndevices; d++) {
        struct as_timed_load load = {.ms = (float)ms[d]};
        if (e->tables_per_device[d] == 0)
            continue;
        if (!AS_NEW(load.rows, e->tables_per_device[d], err))
            return false;
        for (size_t k = 0; k < e->placed; k++)
            if (e->assignments[k].device == d)
                load.rows[load.count++] = e->input->rows[e->assignments[k].table];
        if (!as_replay_buffer_add(replay_buffer, load, err))
            return false;
    }
    return true;
}

/* Scores the finished episode and gives the reward to its last action. A plan over the memory
 * limit is not timed; its reward is min(1 - bytes / limit) over the devices, which is negative. */
static bool finish_episode(struct as_actor *a, struct as_unroll *unroll, struct as_action *last,
                           struct as_error *err)
{
    const struct as_episode *e = &a->episode;
    struct as_plan_reward result = {0};
    struct as_plan plan = {0};
    bool ok = true;
    for (int d = 0; d < e->ndevices; d++)
        result.reward = fmin(result.reward, 1 - e->bytes[d] / (double)e->capacity[d]);
    if (result.reward < 0) {
        unroll->stats.over_limit++;
    } else {
        ok = as_plan_table_wise(&plan, e->input->task, e->ndevices, 0, err) &&
             AS_ARENA_NEW(&plan.arena, result.ms, e->ndevices, err);
        for (size_t k = 0; ok && k < e->placed; k++)
            plan.shards[e->assignments[k].table].device = e->assignments[k].device;
        ok = ok &&
             as_reward_source_evaluate(a->rewards, a->number, a->task_index, &plan, &result, err) &&
             record_loads(e, result.ms, &unroll->loads, err);
    }
    last->done = true;
    last->reward = (float)result.reward;
    unroll->stats.episodes++;
    unroll->stats.returns += result.reward;
    unroll->stats.balance += result.balance;
    unroll->stats.max_ms += result.max_ms;
    as_plan_free(&plan);
    return ok;
}

static struct as_action action_at(const struct as_episode *e, size_t k)
{
    return (struct as_action){.row = e->input->rows[e->assignments[k].table],
                              .device = e->assignments[k].device,
                              .progress = as_episode_progress(e, k)};
}

/* The weights have changed since the last unroll, so an episode in progress is encoded again. */
static bool start_unroll(struct as_actor *a, struct as_unroll *u, struct as_error *err)
{
    struct as_episode *e = &a->episode;
    u->prefix_length = as_episode_is_over(e) ? 0 : e->placed;
    u->stats = (struct as_episode_stats){0};
    if (!AS_GROW(u->actions, u->capacity, u->prefix_length + (size_t)u->length + 1, err))
        return false;
    for (size_t k = 0; k < u->prefix_length; k++)
        u->actions[k] = action_at(e, k);
    memset(u->state, 0, sizeof u->state);
    if (u->prefix_length > 0)
        memcpy(u->state, e->core.state, sizeof u->state);
    return u->prefix_length == 0 || as_episode_refresh(e, err);
}

enum as_next as_actor_rollout(struct as_actor *a, struct as_unroll *u,
                              const atomic_int *const stops[2], struct as_error *err)
{
    struct as_episode *e = &a->episode;
    const size_t ndevices = (size_t)e->ndevices, inputs = ndevices * AS_DEVICE_INPUTS;
    if (!start_unroll(a, u, err))
        return AS_NEXT_FAILED;
    struct as_action *action = u->actions + u->prefix_length;
    for (size_t t = 0; t < (size_t)u->length; t++, action++) {
        if (as_episode_is_over(e)) {
            a->task_index = as_random_below(&a->random, a->task_set->count);
            if (!as_episode_begin(e, &a->task_set->tasks[a->task_index]->input, err))
                return AS_NEXT_FAILED;
        }
        memcpy(u->inputs + t * inputs, e->device.input, inputs * sizeof(float));
        as_episode_place(e, sample_device(a, u->logits + t * ndevices));
        *action = action_at(e, e->placed - 1);
        if (!as_episode_is_over(e))
            continue;
        if ((stops[0] && *stops[0]) || (stops[1] && *stops[1]))
            return AS_NEXT_END;
        if (!finish_episode(a, u, action, err))
            return AS_NEXT_FAILED;
    }
    /* The next table, for the bootstrap value. It is not used if the episode has just ended. */
    *action = action_at(e, as_episode_is_over(e) ? 0 : e->placed);
    return AS_NEXT_ITEM;
}

/* The layout of the tensor actor.place: this header, then a table and a device for each step. */
enum { RANDOM_LOW, RANDOM_HIGH, DEVICES, TASK_INDEX, PLACED, HEADER_WORDS };

bool as_actor_save(const struct as_actor *a, struct as_safetensors_writer *writer,
                   struct as_error *err)
{
    const struct as_episode *e = &a->episode;
    const size_t ntables = as_episode_is_over(e) ? 0 : e->input->task->ntables;
    const float zero_state[AS_CORE_STATE] = {0};
    uint32_t *words;
    if (!AS_NEW(words, HEADER_WORDS + 2 * ntables, err))
        return false;
    memcpy(&words[RANDOM_LOW], &a->random.state, sizeof a->random.state);
    words[DEVICES] = (uint32_t)e->ndevices;
    words[TASK_INDEX] = ntables ? (uint32_t)a->task_index : 0;
    words[PLACED] = ntables ? (uint32_t)e->placed : 0;
    for (size_t k = 0; k < ntables; k++) {
        words[HEADER_WORDS + 2 * k] = e->assignments[k].table;
        words[HEADER_WORDS + 2 * k + 1] = (uint32_t)e->assignments[k].device;
    }
    bool ok = as_safetensors_add_vector(writer, "actor.place", AS_U32, HEADER_WORDS + 2 * ntables,
                                        words, err) &&
              as_safetensors_add_vector(writer, "actor.state", AS_F32, AS_CORE_STATE,
                                        ntables ? e->core.state : zero_state, err);
    free(words);
    return ok;
}

static bool damaged(struct as_error *err)
{
    return as_fail(err, AS_BAD_INPUT, "tensor actor.place is damaged");
}

bool as_actor_load(struct as_actor *a, const struct as_safetensors *file, struct as_error *err)
{
    struct as_episode *e = &a->episode;
    const struct as_tensor *position = as_safetensors_get(file, "actor.place", AS_U32, 1, err);
    if (!position)
        return false;
    const uint32_t *words = position->data;
    if (position->shape[0] < HEADER_WORDS || words[TASK_INDEX] >= a->task_set->count)
        return damaged(err);
    memcpy(&a->random.state, &words[RANDOM_LOW], sizeof a->random.state);
    if (words[PLACED] == 0 || words[DEVICES] != (uint32_t)e->ndevices)
        return true;

    const struct as_policy_input *input =
        &a->task_set->tasks[a->task_index = words[TASK_INDEX]]->input;
    const size_t ntables = input->task->ntables;
    if (position->shape[0] != HEADER_WORDS + 2 * (int64_t)ntables || words[PLACED] >= ntables)
        return damaged(err);
    if (!as_episode_begin(e, input, err))
        return false;
    for (size_t k = 0; k < ntables; k++) {
        const uint32_t *assignment = words + HEADER_WORDS + 2 * k;
        if (assignment[0] >= ntables || assignment[1] >= words[DEVICES])
            return damaged(err);
        e->assignments[k] =
            (struct as_table_assignment){.table = assignment[0], .device = (int)assignment[1]};
    }
    e->placed = words[PLACED];
    return as_safetensors_read(file, "actor.state", AS_F32, AS_CORE_STATE, e->core.state, err);
}
