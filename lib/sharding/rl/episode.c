/* Runs the policy one step at a time, and plans with it by greedy decoding. */
#include "sharding/rl/episode.h"

#include "sharding/plan/greedy.h"
#include "sharding/plan/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool as_policy_input_create(struct as_policy_input *input, const struct as_task *task,
                            struct as_plan *plan, struct as_reuse_profiler *profiler,
                            struct as_feature_matrix *rows, struct as_error *err)
{
    input->task = task;
    input->common_bytes = as_plan_common_bytes(task, plan);
    if (!AS_ARENA_NEW(&plan->arena, input->rows, task->ntables, err) ||
        !AS_ARENA_NEW(&plan->arena, input->bytes, task->ntables, err))
        return false;
    for (size_t t = 0; t < task->ntables; t++) {
        double features[AS_FEATURES];
        input->bytes[t] = as_memory_total(as_shard_memory(task, plan, &plan->shards[t]));
        if (!as_shard_features(profiler, task, plan, &plan->shards[t], features, err) ||
            !as_feature_matrix_add(rows, features, &input->rows[t], err))
            return false;
    }
    return true;
}

static void alloc_buffers(void *context, struct as_bump_allocator *allocator)
{
    struct as_episode *e = context;
    const struct as_policy *p = e->policy;
    e->bytes = as_bump_alloc(allocator, (size_t)e->ndevices, sizeof *e->bytes);
    e->tables_per_device =
        as_bump_alloc(allocator, (size_t)e->ndevices, sizeof *e->tables_per_device);
    e->sums = as_carve_floats(allocator, e->ndevices, AS_ENCODING_DIM);
    e->progress = as_mlp_alloc_activations(&p->progress, 1, AS_NO_GRAD, allocator);
    e->cost = as_mlp_alloc_activations(&p->cost.head, 1, AS_NO_GRAD, allocator);
    e->device = as_mlp_alloc_activations(&p->device, e->ndevices, AS_NO_GRAD, allocator);
    e->scorer = as_mlp_alloc_activations(&p->scorer, e->ndevices, AS_NO_GRAD, allocator);
    e->core = as_lstm_alloc_activations(&p->core, 1, 1, AS_NO_GRAD, allocator);
}

bool as_episode_create(struct as_episode *episode, const struct as_policy *policy,
                       const struct as_feature_matrix *rows, int ndevices, const int64_t *capacity,
                       struct as_error *err)
{
    *episode = (struct as_episode){
        .policy = policy, .ndevices = ndevices, .capacity = capacity, .tables = {.rows = rows}};
    return as_dense_carve_buffer(policy->params.dense, &episode->memory, alloc_buffers, episode,
                                 err);
}

void as_episode_free(struct as_episode *episode)
{
    if (episode->policy) {
        as_buffer_free(episode->policy->params.dense->backend, &episode->memory);
        as_deepsets_activations_free(&episode->encodings, episode->policy->params.dense);
    }
    as_load_batch_free(&episode->tables);
    free(episode->assignments);
    *episode = (struct as_episode){0};
}

static const float *encoding_of(const struct as_episode *e, uint32_t table)
{
    return e->encodings.encoder.output + (size_t)e->tables.members[table] * AS_ENCODING_DIM;
}

static void add_table(struct as_episode *e, struct as_table_assignment assignment)
{
    const double gib =
        as_feature_row(e->tables.rows, e->input->rows[assignment.table])[AS_FEATURE_GIB];
    e->bytes[assignment.device] += e->input->bytes[assignment.table];
    e->tables_per_device[assignment.device]++;
    e->device.input[assignment.device * AS_DEVICE_INPUTS + AS_DEVICE_GIB] += (float)gib;
    as_encoding_add(e->sums + assignment.device * AS_ENCODING_DIM,
                    encoding_of(e, assignment.table));
}

static float predict_cost(const struct as_episode *e, const float *sum)
{
    memcpy(e->cost.input, sum, AS_ENCODING_DIM * sizeof *sum);
    as_mlp_forward(&e->policy->cost.head, &e->policy->params, &e->cost);
    return *e->cost.output;
}

static void update_cost(struct as_episode *e, int device)
{
    if (e->policy->uses_cost && e->tables_per_device[device] > 0)
        e->device.input[device * AS_DEVICE_INPUTS + AS_DEVICE_COST] =
            predict_cost(e, e->sums + device * AS_ENCODING_DIM);
}

bool as_episode_refresh(struct as_episode *e, struct as_error *err)
{
    const struct as_policy *p = e->policy;
    const size_t ndevices = (size_t)e->ndevices;
    if (!as_deepsets_forward(&p->cost, &p->params, &p->scale, &e->tables, &e->encodings, err))
        return false;
    for (size_t d = 0; d < ndevices; d++)
        e->bytes[d] = e->input->common_bytes;
    memset(e->tables_per_device, 0, ndevices * sizeof *e->tables_per_device);
    memset(e->sums, 0, ndevices * AS_ENCODING_DIM * sizeof(float));
    memset(e->device.input, 0, ndevices * AS_DEVICE_INPUTS * sizeof(float));
    for (size_t k = 0; k < e->placed; k++)
        add_table(e, e->assignments[k]);
    for (int d = 0; d < e->ndevices; d++)
        update_cost(e, d);
    return true;
}

static int by_priority(const void *left, const void *right)
{
    const struct as_table_assignment *a = left, *b = right;
    return a->priority != b->priority ? AS_COMPARE(b->priority, a->priority)
                                      : AS_COMPARE(a->table, b->table);
}

/* Sorts the tables by descending priority. Ties keep the order of the task. */
static void sort_assignments(struct as_episode *e)
{
    qsort(e->assignments, e->input->task->ntables, sizeof *e->assignments, by_priority);
}

bool as_episode_begin(struct as_episode *e, const struct as_policy_input *input,
                      struct as_error *err)
{
    const struct as_task *task = input->task;
    if (!AS_GROW(e->assignments, e->max_assignments, task->ntables, err))
        return false;
    e->input = input;
    e->placed = 0;
    memset(e->core.state, 0, AS_CORE_STATE * sizeof(float));
    as_load_batch_clear(&e->tables);
    if (!as_load_batch_add(&e->tables, input->rows, task->ntables, err) ||
        !as_episode_refresh(e, err))
        return false;

    /* Predict one table at a time: a batched GEMM may round equal rows differently and break a
     * tie. */
    for (uint32_t t = 0; t < task->ntables; t++) {
        e->assignments[t] = (struct as_table_assignment){
            .table = t,
            .priority = e->policy->uses_cost ? predict_cost(e, encoding_of(e, t))
                                             : as_greedy_cost_lookup(&task->tables[t])};
        if (!isfinite(e->assignments[t].priority))
            return as_fail(err, AS_BAD_INPUT, "the policy's cost for %s is not finite",
                           as_table_label(task, t).text);
    }
    sort_assignments(e);
    return true;
}

const float *as_episode_logits(struct as_episode *e)
{
    const struct as_policy *p = e->policy;
    const float *zero_encoding =
        e->encodings.encoder.output + e->tables.ndistinct * AS_ENCODING_DIM;
    *e->progress.input = as_episode_progress(e, e->placed);
    as_mlp_forward(&p->progress, &p->params, &e->progress);
    memcpy(e->core.input, encoding_of(e, e->assignments[e->placed].table),
           AS_ENCODING_DIM * sizeof(float));
    memcpy(e->core.input + AS_ENCODING_DIM, e->progress.output, AS_ENCODING_DIM * sizeof(float));
    *e->core.keep = 1;
    as_lstm_forward(&p->core, &p->params, &e->core);

    as_mlp_forward(&p->device, &p->params, &e->device);
    for (int d = 0; d < e->ndevices; d++)
        as_policy_scorer_input(e->scorer.input + d * AS_SCORER_INPUTS, e->core.output,
                               zero_encoding, e->sums + d * AS_ENCODING_DIM,
                               e->device.output + d * AS_ENCODING_DIM);
    as_mlp_forward(&p->scorer, &p->params, &e->scorer);
    return e->scorer.output;
}

bool as_episode_fits(const struct as_episode *e, int device)
{
    return !e->capacity || e->bytes[device] + e->input->bytes[e->assignments[e->placed].table] <=
                               (double)e->capacity[device];
}

void as_episode_place(struct as_episode *e, int device)
{
    e->assignments[e->placed].device = device;
    add_table(e, e->assignments[e->placed++]);
    update_cost(e, device);
}

/* Returns the best device on which the table fits, or -1. Empty devices differ only by rounding,
 * so only the first of them is a candidate. */
static int choose_best(const struct as_episode *e, const float *logits)
{
    int best = -1;
    bool seen_empty = false;
    for (int d = 0; d < e->ndevices; d++) {
        if (!as_episode_fits(e, d) || (seen_empty && e->tables_per_device[d] == 0))
            continue;
        seen_empty |= e->tables_per_device[d] == 0;
        best = best < 0 || logits[d] > logits[best] ? d : best;
    }
    return best;
}

static bool decode_greedily(struct as_episode *e, struct as_plan *plan, struct as_error *err)
{
    while (!as_episode_is_over(e)) {
        const uint32_t table = e->assignments[e->placed].table;
        const float *logits = as_episode_logits(e);
        const int device = choose_best(e, logits);
        if (device < 0) {
            double most_free = 0;
            for (int d = 0; d < e->ndevices; d++)
                most_free = fmax(most_free, (double)e->capacity[d] - e->bytes[d]);
            return as_fail_table_no_fit(plan, e->input->task, table, most_free, err);
        }
        if (!isfinite(logits[device]))
            return as_fail(err, AS_BAD_INPUT, "the policy's score for %s is not finite",
                           as_table_label(e->input->task, table).text);
        as_episode_place(e, plan->shards[table].device = device);
    }
    return true;
}

static bool decode_largest_first(struct as_episode *e, struct as_plan *plan, struct as_error *err)
{
    if (!as_episode_begin(e, e->input, err))
        return false;
    for (size_t k = 0; k < e->input->task->ntables; k++)
        e->assignments[k].priority = e->input->bytes[e->assignments[k].table];
    sort_assignments(e);
    return decode_greedily(e, plan, err);
}

static bool decode(struct as_episode *e, const struct as_policy_input *input, struct as_plan *plan,
                   struct as_error *err)
{
    if (!as_episode_begin(e, input, err))
        return false;
    if (decode_greedily(e, plan, err))
        return true;
    return err->code == AS_NO_FIT && decode_largest_first(e, plan, err);
}

bool as_place_by_policy(struct as_plan *plan, const struct as_task *task,
                        const struct as_policy *policy, struct as_reuse_profiler *profiler,
                        double *ms, struct as_error *err)
{
    struct as_feature_matrix rows = {.width = AS_FEATURES};
    struct as_policy_input input;
    struct as_episode e = {0};
    bool ok = as_policy_input_create(&input, task, plan, profiler, &rows, err) &&
              as_episode_create(&e, policy, &rows, plan->ndevices, plan->capacity[AS_HBM], err) &&
              decode(&e, &input, plan, err);
    for (int d = 0; ok && d < plan->ndevices; d++)
        ms[d] = fmax(e.device.input[d * AS_DEVICE_INPUTS + AS_DEVICE_COST] * policy->unit_ms, 0);
    as_episode_free(&e);
    as_feature_matrix_free(&rows);
    return ok;
}
