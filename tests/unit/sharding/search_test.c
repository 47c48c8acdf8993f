/* Tests the algorithms on random tasks and clusters. */
#include "sharding/export/torchrec.h"
#include "sharding/plan/memory_limit.h"
#include "sharding/planner/algorithm.h"
#include "tests/unit/sharding/fixtures.h"

#include <stdlib.h>

static struct as_plan_options random_options(void)
{
    struct as_plan_options options = as_plan_defaults();
    struct as_cluster_options *c = &options.cluster;
    c->devices_per_host = random_in(1, 3);
    c->ndevices = c->devices_per_host * random_in(1, 3);
    const int64_t lowest = 100000 + (30000 << random_in(0, 5));
    c->max_memory = c->speeds = "";
    for (int d = 0; d < c->ndevices; d++) {
        c->max_memory =
            FORMAT("%s%s%dB", c->max_memory, d ? "," : "", (int)random_in(lowest, 3 * lowest));
        c->speeds = FORMAT("%s%s%d", c->speeds, d ? "," : "", (int)random_in(1, 2));
    }
    options.seed = as_random_next(&rng);
    options.steps = random_in(1, 30000);
    return options;
}

/* Runs an algorithm and checks its plan. Returns the step time, or INFINITY if nothing fits. */
static double run_algorithm(struct as_planner *planner, const char *name,
                            const struct as_task *task, struct as_strbuf *predicted)
{
    struct as_plan_attempt a = {
        .algorithm = as_algorithm_find(name, &err), .task = task, .number = -1};
    struct as_prediction prediction = {.step_ms = INFINITY};
    struct as_strbuf exported = {0};
    if (as_planner_run(planner, &a, &err)) {
        double used[9] = {0};
        const double common = as_plan_common_bytes(task, &a.plan);
        for (const struct as_shard *s = a.plan.shards; s < a.plan.shards + a.plan.nshards; s++)
            used[s->device] += as_memory_total(as_shard_memory(task, &a.plan, s));
        for (int d = 0; d < a.plan.ndevices; d++)
            CHECK(used[d] + common <= (double)planner->storage.capacity[AS_MEMORY_TRAINING][d]);
        CHECK_OK(as_plan_validate(&a.plan, task, &err) &&
                 as_cost_estimator_set_task(&planner->estimator, task, NULL, &err) &&
                 as_estimate_plan(&planner->estimator, &a.plan, &arena, &prediction, &err) &&
                 as_export_torchrec(&a.plan, task, "cuda", NULL, &exported, &err));
        if (predicted)
            as_strbuf_puts(predicted, a.predicted.data);
    } else {
        CHECK_OK(err.code == AS_NO_FIT && strstr(err.message, "raise"));
    }
    as_strbuf_free(&exported);
    as_plan_attempt_free(&a);
    return prediction.step_ms;
}

static void open_planner(struct as_planner *planner, const struct as_plan_options *options)
{
    const struct as_algorithm *search = as_algorithm_find("search", &err);
    CHECK_OK(as_planner_open(planner, options, &search, 1, NULL, &err));
}

TEST(every_algorithm_gives_valid_plans_and_no_greedy_heuristic_beats_the_search)
{
    static const char *const greedy[] = {"dim_greedy", "size_greedy", "lookup_greedy",
                                         "size_lookup_greedy"};
    int rescued = 0, infeasible = 0;
    for (int trial = 0; trial < 300; trial++) {
        const struct as_plan_options options = random_options();
        struct as_planner planner;
        struct as_task task;
        double lowest = INFINITY;
        check_context("trial %d", trial);
        random_task(&task, trial % 4 == 0);
        open_planner(&planner, &options);
        for (size_t i = 0; i < AS_COUNT(greedy); i++)
            lowest = fmin(lowest, run_algorithm(&planner, greedy[i], &task, NULL));
        const double own = run_algorithm(&planner, "search", &task, NULL);
        CHECK(own <= lowest * (1 + 1e-12));
        rescued += isinf(lowest) && !isinf(own);
        infeasible += isinf(own) != 0;
        run_algorithm(&planner, "random", &task, NULL);
        if (trial % 5 == 0)
            run_algorithm(&planner, "neuroshard", &task, NULL);
        as_planner_close(&planner);
        as_task_free(&task);
    }
    CHECK(rescued > 3 && infeasible > 3 && infeasible < 240);
}

TEST(any_choice_of_sharding_types_gives_plans_that_torchrec_accepts)
{
    int solved = 0;
    for (int trial = 0; trial < 300; trial++) {
        struct as_plan_options options = random_options();
        struct as_planner planner;
        struct as_task task;
        check_context("trial %d", trial);
        options.sharding =
            FORMAT("%s,%s", as_sharding_names[random_in(0, 6)], as_sharding_names[random_in(0, 6)]);
        random_task(&task, false);
        open_planner(&planner, &options);
        solved += isfinite(run_algorithm(&planner, "search", &task, NULL)) != 0;
        as_planner_close(&planner);
        as_task_free(&task);
    }
    CHECK(solved > 100);
}

static double best_table_wise_ms(struct as_planner *planner, const struct as_task *task)
{
    struct as_plan plan;
    struct as_prediction prediction = {0};
    double best = INFINITY;
    CHECK_OK(as_plan_table_wise(&plan, task, planner->storage.cluster.ndevices, 0, &err) &&
             as_cost_estimator_set_task(&planner->estimator, task, NULL, &err));
    as_storage_reservation_apply(&planner->storage, AS_MEMORY_TRAINING, &plan);
    for (size_t t = 0; t < task->ntables;) {
        if (as_plan_check_memory(&plan, task, &err)) {
            CHECK_OK(as_estimate_plan(&planner->estimator, &plan, &arena, &prediction, &err));
            best = fmin(best, prediction.step_ms);
        }
        for (t = 0; t < task->ntables && ++plan.shards[t].device == plan.ndevices; t++)
            plan.shards[t].device = 0;
    }
    as_plan_free(&plan);
    return best;
}

TEST(with_cost_ms_the_search_reaches_the_optimum_and_its_bound_is_below_it)
{
    for (int trial = 0; trial < 60; trial++) {
        struct as_plan_options options;
        struct as_planner planner;
        struct as_task task;
        struct as_strbuf predicted = {0};
        do
            options = random_options();
        while (options.cluster.ndevices > 3);
        options.steps = 100000;
        check_context("trial %d", trial);
        random_task(&task, true);
        open_planner(&planner, &options);
        const double best = best_table_wise_ms(&planner, &task),
                     own = run_algorithm(&planner, "search", &task, &predicted);
        CHECK(own <= best * 1.01);
        if (isfinite(own))
            CHECK(strtod(strchr(strstr(as_strbuf_cstr(&predicted), "lower_bound_ms"), ':') + 1,
                         NULL) <= best);
        as_strbuf_free(&predicted);
        as_planner_close(&planner);
        as_task_free(&task);
    }
}
