/* Checks that planning with any policy respects the memory limits. */
#include "sharding/rl/episode.h"
#include "tests/learning/reference.h"
#include "tests/unit/sharding/fixtures.h"

TEST(any_policy_gives_a_valid_plan_within_the_memory_limits_or_none)
{
    struct as_policy policy;
    struct as_reuse_profiler profiler = {0};
    int solved = 0, refused = 0;
    CHECK_OK(as_policy_create(&policy, &dense, &err));
    for (int trial = 0; trial < 100; trial++) {
        struct as_task task;
        struct as_plan plan;
        double ms[8];
        check_context("trial %d", trial);
        random_task(&task, false);
        policy.uses_cost = trial % 2;
        CHECK_OK(
            as_params_init_uniform(&policy.params, &rng, &err) &&
            as_plan_table_wise(&plan, &task, (int)random_in(1, 8), random_in(1, 1500000), &err));
        if (as_place_by_policy(&plan, &task, &policy, &profiler, ms, &err)) {
            CHECK_OK(as_plan_validate(&plan, &task, &err));
            solved++;
        } else {
            CHECK_OK(err.code == AS_NO_FIT && strstr(err.message, "raise"));
            refused++;
        }
        as_plan_free(&plan);
        as_task_free(&task);
    }
    CHECK(solved > 10 && refused > 10);
    as_reuse_profiler_free(&profiler);
    as_policy_free(&policy);
}
