#include "sharding/rl/actor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool as_actor_create(struct as_actor *actor, int number, const struct as_policy *policy,
                     const struct as_task_set *course, struct as_reward_source *judge, uint64_t seed,
                     struct as_error *err)
{
    const struct as_plan *any = &course->exercises[0]->yardstick;
    *actor =
        (struct as_actor){number, course, judge,
                          .random = as_random_stream(as_hash(seed, (uint64_t)number), "actor")};
    return as_policy_clone(&actor->policy, policy, err) &&
           as_episode_create(&actor->episode, &actor->policy, &course->rows, any->ndevices,
                             any->capacity, err);
}

void as_actor_free(struct as_actor *actor)
{
    as_episode_free(&actor->episode);
    as_policy_free(&actor->policy);
}

/* Leaves the masked logits in `logits`. Where no device has room none is masked, and the episode
 * will be punished instead. */
static int draw_device(struct as_actor *a, float *logits)
{
    struct as_episode *e = &a->episode;
    const float *scores = as_episode_logits(e);
    bool has_room = false;
    for (int d = 0; d < e->ndevices; d++)
        has_room |= as_episode_fits(e, d);
    for (int d = 0; d < e->ndevices; d++)
        logits[d] = has_room && !as_episode_fits(e, d) ? -INFINITY : scores[d];

    const double log_sum = as_masked_logsumexp(logits, logits, e->ndevices);
    double left = as_random_real(&a->random);
    int device = 0;
    for (int d = 0; d < e->ndevices && left >= 0; d++) {
        left -= exp(logits[d] - log_sum);
        device = logits[d] == -INFINITY ? device : d;
    }
    return device;
}

static bool keep_loads(const struct as_episode *e, const double *ms, struct as_replay_buffer *ring,
                       struct as_error *err)
{
    for (int d = 0; d < e->ndevices; d++) {
        struct as_timed_load load = {.ms = (float)ms[d]};
        if (e->held[d] == 0)
            continue;
        if (!AS_NEW(load.rows, e->held[d], err))
            return false;
        for (size_t k = 0; k < e->placed; k++)
            if (e->turns[k].device == d)
                load.rows[load.count++] = e->lesson->rows[e->turns[k].table];
        if (!as_replay_buffer_add(ring, load, err))
            return false;
    }
    return true;
}

static bool conclude(struct as_actor *a, struct as_unroll *unroll, struct as_action *last,
                     struct as_error *err)
{
    const struct as_episode *e = &a->episode;
    struct as_plan_reward verdict = {0};
    struct as_plan plan = {0};
    bool ok = true;
    for (int d = 0; d < e->ndevices; d++)
        verdict.reward = fmin(verdict.reward, 1 - e->bytes[d] / (double)e->capacity[d]);
    if (verdict.reward < 0) {
        unroll->tally.overflows++;
    } else {
        ok = as_plan_table_wise(&plan, e->lesson->task, e->ndevices, 0, err) &&
             AS_POOL_NEW(&plan.pool, verdict.ms, e->ndevices, err);
        for (size_t k = 0; ok && k < e->placed; k++)
            plan.shards[e->turns[k].table].device = e->turns[k].device;
        ok = ok && as_reward_source_evaluate(a->judge, a->number, a->exercise, &plan, &verdict, err) &&
             keep_loads(e, verdict.ms, &unroll->loads, err);
    }
    last->ends = true;
    last->reward = (float)verdict.reward;
    unroll->tally.episodes++;
    unroll->tally.returns += verdict.reward;
    unroll->tally.balance += verdict.balance;
    unroll->tally.slowest_ms += verdict.slowest_ms;
    as_plan_free(&plan);
    return ok;
}

static struct as_action move_at(const struct as_episode *e, size_t k)
{
    return (struct as_action){e->lesson->rows[e->turns[k].table], e->turns[k].device,
                              as_episode_progress(e, k)};
}

static bool start_unroll(struct as_actor *a, struct as_unroll *u, struct as_error *err)
{
    struct as_episode *e = &a->episode;
    u->earlier = as_episode_is_over(e) ? 0 : e->placed;
    u->tally = (struct as_episode_stats){0};
    struct as_action *moves =
        as_grow(u->moves, &u->room, u->earlier + (size_t)u->length + 1, sizeof *moves, err);
    if (!moves)
        return false;
    u->moves = moves;
    for (size_t k = 0; k < u->earlier; k++)
        moves[k] = move_at(e, k);
    memset(u->state, 0, sizeof u->state);
    if (u->earlier > 0)
        memcpy(u->state, e->core.state, sizeof u->state);
    return u->earlier == 0 || as_episode_refresh(e, err);
}

enum as_next as_actor_rollout(struct as_actor *a, struct as_unroll *u,
                           const atomic_int *const stops[2], struct as_error *err)
{
    struct as_episode *e = &a->episode;
    const size_t ndevices = (size_t)e->ndevices, inputs = ndevices * AS_DEVICE_INPUTS;
    if (!start_unroll(a, u, err))
        return AS_NEXT_FAILED;
    struct as_action *move = u->moves + u->earlier;
    for (size_t t = 0; t < (size_t)u->length; t++, move++) {
        if (as_episode_is_over(e)) {
            a->exercise = as_random_below(&a->random, a->course->count);
            if (!as_episode_begin(e, &a->course->exercises[a->exercise]->lesson, err))
                return AS_NEXT_FAILED;
        }
        memcpy(u->inputs + t * inputs, e->device.input, inputs * sizeof(float));
        as_episode_place(e, draw_device(a, u->logits + t * ndevices));
        *move = move_at(e, e->placed - 1);
        if (!as_episode_is_over(e))
            continue;
        if ((stops[0] && *stops[0]) || (stops[1] && *stops[1]))
            return AS_NEXT_END;
        if (!conclude(a, u, move, err))
            return AS_NEXT_FAILED;
    }
    *move = move_at(e, as_episode_is_over(e) ? 0 : e->placed); /* after an end, it is not used */
    return AS_NEXT_ITEM;
}

/* These, and then each turn's table and device. */
enum { RANDOM_LOW, RANDOM_HIGH, DEVICES, EXERCISE, PLACED, HEADING };

bool as_actor_save(const struct as_actor *a, struct as_safetensors_writer *writer, struct as_error *err)
{
    const struct as_episode *e = &a->episode;
    const size_t nturns = as_episode_is_over(e) ? 0 : e->lesson->task->ntables;
    const float no_state[AS_CORE_STATE] = {0};
    uint32_t *words;
    if (!AS_NEW(words, HEADING + 2 * nturns, err))
        return false;
    memcpy(&words[RANDOM_LOW], &a->random.state, sizeof a->random.state);
    words[DEVICES] = (uint32_t)e->ndevices;
    words[EXERCISE] = nturns ? (uint32_t)a->exercise : 0;
    words[PLACED] = nturns ? (uint32_t)e->placed : 0;
    for (size_t k = 0; k < nturns; k++) {
        words[HEADING + 2 * k] = e->turns[k].table;
        words[HEADING + 2 * k + 1] = (uint32_t)e->turns[k].device;
    }
    const struct as_tensor place = {
        "actor.place", AS_U32, 1, {HEADING + 2 * (int64_t)nturns}, words};
    const struct as_tensor state = {
        "actor.state", AS_F32, 1, {AS_CORE_STATE}, nturns ? e->core.state : no_state};
    bool ok = as_safetensors_add(writer, &place, err) && as_safetensors_add(writer, &state, err);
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
    const struct as_tensor *place = as_safetensors_get(file, "actor.place", AS_U32, 1, err);
    if (!place)
        return false;
    const uint32_t *words = place->data;
    if (place->shape[0] < HEADING || words[EXERCISE] >= a->course->count)
        return damaged(err);
    memcpy(&a->random.state, &words[RANDOM_LOW], sizeof a->random.state);
    if (words[PLACED] == 0 || words[DEVICES] != (uint32_t)e->ndevices)
        return true;

    const struct as_policy_input *lesson = &a->course->exercises[a->exercise = words[EXERCISE]]->lesson;
    const size_t nturns = lesson->task->ntables;
    if (place->shape[0] != HEADING + 2 * (int64_t)nturns || words[PLACED] >= nturns)
        return damaged(err);
    if (!as_episode_begin(e, lesson, err))
        return false;
    for (size_t k = 0; k < nturns; k++) {
        const uint32_t *turn = words + HEADING + 2 * k;
        if (turn[0] >= nturns || turn[1] >= words[DEVICES])
            return damaged(err);
        e->turns[k] = (struct as_table_assignment){turn[0], (int)turn[1]};
    }
    e->placed = words[PLACED];
    return as_safetensors_read(file, "actor.state", AS_F32, AS_CORE_STATE, e->core.state, err);
}
