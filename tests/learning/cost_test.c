/* Checks the cost models' gradients, features and accuracy scores. */
#include "sharding/cost/score.h"
#include "sharding/dataset/synthetic_ids.h"
#include "tests/learning/reference.h"
#include "tests/unit/sharding/fixtures.h"

enum { LOADS = 3 };

static double weighted_ms(struct as_cost_model *model, const struct as_load_batch *batch,
                          const double *output_gradient)
{
    double ms[LOADS], sum = 0;
    CHECK_OK(model->architecture->forward(model, batch, ms, &err));
    for (int load = 0; load < LOADS; load++)
        sum += ms[load] * output_gradient[load];
    return sum;
}

/* In float32, finite differences resolve only large gradients, so a tensor of more than 8
 * elements is checked at its largest. */
static void check_architecture(enum as_cost_kind kind)
{
    const double output_gradient[LOADS] = {1, -0.5, 2};
    struct as_cost_model model;
    struct as_task task;
    struct as_plan plan;
    struct as_plan_features loads;
    CHECK_OK(
        read_record(
            "{'batch_size':4096,'tables':[{'rows':900000,'dim':64,'pooling_factor':30},"
            "{'rows':50,'dim':4,'pooling_factor':0.2},{'rows':50,'dim':4,'pooling_factor':"
            "0.2},{'rows':70000,'dim':32,'pooling_factor':9,'optimizer':'adam'},{'rows':"
            "3000,'dim':16,'pooling_factor':2}],'plan':{'ndevices':3,'allocation':[0,0,1,1,2]}}",
            &task, &plan) &&
        as_cost_model_create(&model, &dense, kind, &err));
    struct as_feature_matrix rows = {.width = model.architecture->width};
    struct as_load_batch batch = {.rows = &rows};
    CHECK_OK(as_cost_featurize(&model, &task, &plan, &rows, &arena, &loads, &err));
    CHECK_EQUAL(rows.count, 4);
    for (int d = 0; d < LOADS; d++)
        CHECK_OK(as_load_batch_add(&batch, loads.rows + loads.starts[d],
                                   loads.starts[d + 1] - loads.starts[d], &err));
    for (size_t p = 0; p < model.params.count; p++)
        model.params.items[p].bound = 0.3F;
    CHECK_OK(as_params_init_uniform(&model.params, &rng, &err) &&
             model.architecture->calibrate(&model, &batch, (double[]){9, 3, 1}, &err));

    weighted_ms(&model, &batch, output_gradient);
    model.architecture->backward(&model, &batch, output_gradient);
    for (size_t p = 0; p < model.params.count; p++) {
        const float *gradient = as_param_gradient(&model.params, p);
        const size_t count = model.params.items[p].count;
        size_t largest = 0;
        for (size_t i = 0; i < count; i++)
            largest = fabsf(gradient[i]) > fabsf(gradient[largest]) ? i : largest;
        for (size_t i = count > 8 ? largest : 0; i < (count > 8 ? largest + 1 : count); i++) {
            float *value = as_param_values(&model.params, p) + i;
            const float original = *value, step = 0x1p-11F;
            *value = original + step;
            const double above = weighted_ms(&model, &batch, output_gradient);
            *value = original - step;
            const double below = weighted_ms(&model, &batch, output_gradient);
            *value = original;
            check_context("%s[%zu]", model.params.items[p].name, i);
            CHECK(gradient[largest] != 0);
            CHECK_NEAR(gradient[i], (above - below) / (2 * step), 0.02 * fabsf(gradient[largest]));
        }
    }
    as_load_batch_free(&batch);
    as_feature_matrix_free(&rows);
    as_cost_model_free(&model);
    as_plan_free(&plan);
    as_task_free(&task);
}

TEST(both_cost_models_have_the_right_gradients)
{
    check_architecture(AS_COST_RATES);
    check_architecture(AS_COST_AUTOSHARD);
}

static int64_t count_distinct(const struct as_ids *ids, int64_t rows)
{
    bool *seen = check_alloc((size_t)rows, sizeof *seen);
    int64_t distinct = 0;
    for (uint32_t i = 0; i < ids->count; i++) {
        distinct += !seen[ids->ids[i]];
        seen[ids->ids[i]] = true;
    }
    return distinct;
}

TEST(a_workload_predicts_the_distinct_rows_at_any_batch_size)
{
    for (int batch = 512; batch <= 32768; batch *= 8) {
        struct as_reuse_profiler profiler = {0};
        struct as_task task;
        struct as_plan plan;
        CHECK_OK(read_record(
            FORMAT("{'batch_size':%d,'bins_batch_size':4096,'tables':[{'rows':9000,'dim':8,"
                   "'pooling_factor':3},{'rows':500000,'dim':8,'pooling_factor':10,'bins':[0.6,0.2,"
                   "0.1,"
                   "0.05,0.03,0.01,0.01,0,0,0,0,0,0,0,0,0,0]}],'plan':{'ndevices':1,'allocation':["
                   "0,0]}}",
                   batch),
            &task, &plan));
        for (size_t t = 0; t < task.ntables; t++) {
            struct as_workload w;
            struct as_ids ids;
            CHECK_OK(as_shard_workload(&profiler, &task, &plan, &plan.shards[t], &w, &err) &&
                     as_generate_ids(task.tables[t].features, t, task.tables[t].rows, batch, 0,
                                     &ids, &err));
            CHECK_EQUAL(w.lookups, ids.count);
            CHECK_NEAR(w.distinct, count_distinct(&ids, task.tables[t].rows), 0.04 * w.distinct);
            as_ids_free(&ids);
        }
        as_reuse_profiler_free(&profiler);
        as_plan_free(&plan);
        as_task_free(&task);
    }
}

TEST(scores_are_relative_errors_and_spearmans_correlation)
{
    struct as_score score;
    CHECK_OK(as_score((double[]){1, 3, 3, 2}, (double[]){1, 2, 4, 8}, 4, &score, &err));
    CHECK_NEAR(score.mean_error, (0 + 0.5 + 0.25 + 0.75) / 4, 1e-12);
    CHECK_NEAR(score.median_error, 0.375, 1e-12);
    CHECK_NEAR(score.p90_error, 0.75, 1e-12);
    CHECK_NEAR(score.rank_correlation, 1.5 / sqrt(4.5 * 5), 1e-12);
}

TEST(the_line_fit_is_robust_to_an_outlier)
{
    const struct as_line line =
        as_line_fit((double[]){1e9, 2e9, 3e9, 4e9, 5e9}, (double[]){3, 5, 70, 9, 11}, 5);
    CHECK_NEAR(line.intercept, 1, 1e-4);
    CHECK_NEAR(line.slope * 1e9, 2, 1e-4);
}
