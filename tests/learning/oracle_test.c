/* Checks V-trace, checkpoint loading and the policy against outputs of the original AutoShard. */
#include "core/input.h"
#include "sharding/dataset/catalog.h"
#include "sharding/rl/episode.h"
#include "sharding/rl/vtrace.h"
#include "tests/learning/reference.h"

#include <stdlib.h>

#define DATA "tests/data/"

/* Returns the file's contents, allocated in the test's arena. */
static char *read_file(const char *path)
{
    struct as_input input;
    struct as_strbuf text = {0};
    CHECK_OK(as_input_open(&input, path, &err) && as_input_read_all(&input, AS_GIB, &text, &err));
    char *copy = as_mem_arena_copy(&arena, text.data, text.length, &err);
    as_input_close(&input);
    as_strbuf_free(&text);
    return copy;
}

/* Flattens nested arrays into `out`. Booleans count as numbers. */
static size_t flatten(const cJSON *item, double *out)
{
    size_t count = 0;
    if (!cJSON_IsArray(item))
        out[count++] = cJSON_IsBool(item) ? cJSON_IsTrue(item) : item->valuedouble;
    for (const cJSON *child = item->child; child; child = child->next)
        count += flatten(child, out + count);
    return count;
}

static const double *numbers(const cJSON *object, const char *key)
{
    double *out = check_alloc(1024, sizeof *out);
    CHECK_THAT(as_json_get(object, key), "there is no %s", key);
    flatten(as_json_get(object, key), out);
    return out;
}

TEST(vtrace_matches_autoshard)
{
    enum { T = 7, B = 3, D = 4 };
    cJSON *file = cJSON_Parse(read_file(DATA "vtrace.json")), *c;
    CHECK_EQUAL(cJSON_GetArraySize(as_json_get(file, "cases")), 2);
    cJSON_ArrayForEach (c, as_json_get(file, "cases")) {
        const cJSON *in = as_json_get(c, "inputs"), *out = as_json_get(c, "outputs");
        struct as_loss_settings settings = {.discounting = *numbers(c, "discounting"),
                                            .baseline_cost = *numbers(c, "baseline_cost"),
                                            .entropy_cost = *numbers(c, "entropy_cost")};
        struct as_losses losses = {0};
        CHECK_OK(as_json_choice(c, "reward_clipping", as_reward_clipping_names,
                                &settings.reward_clipping, &err));
        for (int b = 0; b < B; b++) {
            struct as_vtrace trace = {.settings = &settings,
                                      .losses = &losses,
                                      .next_target = numbers(in, "bootstrap_value")[b]};
            for (int at = (T - 1) * B + b; at >= 0; at -= B) {
                float behaviour[D], logits[D], gradients[D];
                for (int d = 0; d < D; d++) {
                    behaviour[d] = (float)numbers(in, "behavior_logits")[at * D + d];
                    logits[d] = (float)numbers(in, "target_logits")[at * D + d];
                }
                const struct as_vtrace_step step = {.nactions = D,
                                                    .action = (int)numbers(in, "actions")[at],
                                                    .behaviour = behaviour,
                                                    .logits = logits,
                                                    .value = numbers(in, "values")[at],
                                                    .reward = numbers(in, "rewards")[at],
                                                    .done = numbers(in, "done")[at] != 0};
                const struct as_vtrace_result got = as_vtrace_backward(&trace, &step, gradients);
                CHECK_NEAR(got.log_rho, numbers(out, "log_rhos")[at], 1e-5);
                CHECK_NEAR(got.target, numbers(out, "vs")[at], 1e-5);
                CHECK_NEAR(got.advantage, numbers(out, "pg_advantages")[at], 1e-5);
                CHECK_NEAR(got.value_gradient, numbers(out, "grad_values")[at], 1e-5);
                for (int d = 0; d < D; d++)
                    CHECK_NEAR(gradients[d], numbers(out, "grad_target_logits")[at * D + d], 1e-5);
            }
        }
        CHECK_NEAR(losses.policy, *numbers(out, "pg_loss"), 1e-5);
        CHECK_NEAR(losses.baseline, *numbers(out, "baseline_loss"), 1e-5);
        CHECK_NEAR(losses.entropy, *numbers(out, "entropy_loss"), 1e-5);
    }
    cJSON_Delete(file);
}

TEST(model_tar_is_read_whole)
{
    cJSON *contents = cJSON_Parse(read_file(DATA "model_contents.json")), *tensor;
    struct as_policy policy;
    size_t found = 0;
    CHECK_OK(as_policy_load(&policy, &dense, DATA "model.tar", &err));
    CHECK_EQUAL(policy.scale.mean[1], *numbers(as_json_get(contents, "feature_means"), "rows"));
    CHECK_EQUAL(policy.scale.std[0], *numbers(as_json_get(contents, "feature_stds"), "dims"));
    cJSON_ArrayForEach (tensor, as_json_get(contents, "tensors")) {
        for (size_t p = 0; p < policy.params.count; p++) {
            double sum = 0;
            if (strcmp(policy.params.items[p].name, as_json_get(tensor, "key")->valuestring) != 0)
                continue;
            for (size_t i = 0; i < policy.params.items[p].count; i++)
                sum += as_param_values(&policy.params, p)[i];
            CHECK_NEAR(sum, *numbers(tensor, "sum"), 1e-9);
            found++;
        }
    }
    CHECK(found == 32 && policy.params.count == 32);
    as_policy_free(&policy);
    cJSON_Delete(contents);
}

static struct as_task task_of(const struct as_catalog *catalog, int number)
{
    struct as_task task = {.batch_size = AS_DEFAULT_BATCH,
                           .tables = check_alloc(80, sizeof *task.tables)};
    char *at = read_file(DATA "pool/test.txt");
    while (number-- > 0)
        at = strchr(at, '\n') + 1;
    for (; task.ntables < 80; at++) {
        struct as_table_config *listing = &catalog->tables[strtol(at, &at, 10)];
        listing->feature.bins_batch_size = AS_DEFAULT_BATCH;
        task.tables[task.ntables++] = (struct as_table){.rows = listing->rows,
                                                        .dim = listing->dim,
                                                        .features = &listing->feature,
                                                        .nfeatures = 1};
    }
    return task;
}

static void check_step(struct as_episode *e, const cJSON *run)
{
    const size_t k = e->placed;
    const bool is_last = k + 1 == e->input->task->ntables;
    const float *logits = as_episode_logits(e);
    double state[AS_CORE_WIDTH], value;
    if (k >= 12 && !is_last)
        return;
    const double *expected =
        is_last ? numbers(run, "last_logits") : numbers(run, "logits") + k * (size_t)e->ndevices;
    for (int d = 0; d < e->ndevices; d++)
        CHECK_NEAR(logits[d], expected[d], 1e-4);
    for (int i = 0; i < AS_CORE_WIDTH; i++)
        state[i] = e->core.output[i];
    reference_mlp(weights_of(&e->policy->params), &e->policy->critic, state, &value);
    CHECK_NEAR(value, is_last ? *numbers(run, "last_baseline") : numbers(run, "baselines")[k],
               1e-4);
}

/* Replays the original's table order and device choices, so that every output can be compared. */
static void check_episode(const struct as_policy *policy, const struct as_task *task,
                          const cJSON *run)
{
    const double *order = numbers(run, "order"), *costs = numbers(run, "table_costs");
    struct as_feature_matrix rows = {.width = AS_FEATURES};
    struct as_reuse_profiler profiler = {0};
    struct as_plan plan;
    struct as_policy_input input;
    struct as_episode e;
    CHECK_OK(as_plan_table_wise(&plan, task, (int)*numbers(run, "ndevices"), 0, &err) &&
             as_policy_input_create(&input, task, &plan, &profiler, &rows, &err) &&
             as_episode_create(&e, policy, &rows, plan.ndevices, NULL, &err) &&
             as_episode_begin(&e, &input, &err));
    for (size_t i = 0; i < 3 * (size_t)AS_FEATURES; i++)
        CHECK_NEAR(e.encodings.encoder
                       .input[e.tables.members[i / AS_FEATURES] * AS_FEATURES + i % AS_FEATURES],
                   numbers(run, "features")[i], 1e-6);
    for (size_t k = 0; k < task->ntables; k++) {
        CHECK_NEAR(e.assignments[k].priority, costs[e.assignments[k].table], 1e-4);
        CHECK_NEAR(costs[e.assignments[k].table], costs[(int)order[k]], 1e-5);
        e.assignments[k].table = (uint32_t)order[k];
        check_step(&e, run);
        as_episode_place(&e, (int)numbers(run, "allocation")[(int)order[k]]);
    }
    for (int d = 0; d < plan.ndevices; d++)
        CHECK_NEAR(e.device.input[d * AS_DEVICE_INPUTS], numbers(run, "device_costs")[d], 1e-4);
    as_episode_free(&e);
    as_plan_free(&plan);
    as_reuse_profiler_free(&profiler);
    as_feature_matrix_free(&rows);
}

TEST(the_network_matches_autoshard)
{
    struct as_catalog catalog = {0};
    struct as_policy policy;
    int runs = 0;
    CHECK_OK(as_catalog_load(&catalog, DATA "pool/table_configs.json.gz", NULL, &err) &&
             as_policy_load(&policy, &dense, DATA "model.tar", &err));
    for (char *rest = read_file(DATA "pool/model_expected.jsonl"), *line;
         *(line = strsep(&rest, "\n")); runs++) {
        cJSON *run = cJSON_Parse(line);
        const struct as_task task = task_of(&catalog, (int)*numbers(run, "task"));
        check_context("run %d", runs);
        check_episode(&policy, &task, run);
        cJSON_Delete(run);
    }
    CHECK_EQUAL(runs, 13);
    as_policy_free(&policy);
    as_catalog_free(&catalog);
}
