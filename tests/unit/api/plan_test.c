/* autoshard_plan, as a program that has only the public header calls it. */
#include "api/autoshard.h"
#include "tests/check.h"

#define TABLES "\"tables\": [{\"rows\": 100000, \"dim\": 16, \"pooling_factor\": 2}]"

TEST(api_plan_replaces_the_results_that_a_record_has)
{
    const char *task = "{\"note\": 1.50, \"measured\": {}, \"simulated\": {}, \"error\": {},\n"
                       "\"predicted\": {\"old\": 1}, \"plan\": {\"old\": 1}, " TABLES "}";
    char *record;
    CHECK_OK(autoshard_plan(task, "{\"ndevices\": 1}", NULL, &record, err.message) == AUTOSHARD_OK);
    const char *text = as_mem_arena_copy(&arena, record, strlen(record), &err);
    autoshard_free(record);
    CHECK(strstr(text, "\"note\":1.50,") && strstr(text, "\"allocation\":[0]") &&
          strstr(text, "\"step_ms\":"));
    const char *const stale[] = {"\n", "\"old\"", "\"measured\"", "\"simulated\"", "\"error\""};
    for (size_t i = 0; i < AS_COUNT(stale); i++)
        CHECK_THAT(!strstr(text, stale[i]), "%s has %s", text, stale[i]);
}

TEST(api_plan_tells_its_failures_apart)
{
    const struct {
        const char *task, *cluster, *message;
        struct autoshard_planning options;
        enum autoshard_status status;
    } cases[] = {
        {.cluster = "{\"max_memory\": \"1MB\"}", .status = AUTOSHARD_NO_FIT, .message = "needs"},
        {.task = "{", .status = AUTOSHARD_INVALID, .message = "the task: not JSON"},
        {.task = "{}", .status = AUTOSHARD_INVALID, .message = "\"tables\" is missing"},
        {.cluster = "[]", .status = AUTOSHARD_INVALID, .message = "the cluster: "},
        {.cluster = "{\"format\": 2}", .status = AUTOSHARD_INVALID, .message = "is newer than"},
        {.cluster = "{\"ndevice\": 2}", .status = AUTOSHARD_INVALID, .message = "ndevice"},
        {.options.time_limit = -1, .status = AUTOSHARD_INVALID, .message = "time_limit is -1"},
        {.options.time_limit = NAN, .status = AUTOSHARD_INVALID, .message = "time_limit is nan"},
        {.options.hardware = "h1000", .status = AUTOSHARD_INVALID, .message = "h1000"},
        {.options.cost_model = check_path("none"), .status = AUTOSHARD_FAILED, .message = "none"},
    };
    for (size_t i = 0; i < AS_COUNT(cases); i++) {
        char *record = err.message;
        check_context("case %zu", i);
        const enum autoshard_status status =
            autoshard_plan(cases[i].task ? cases[i].task : "{" TABLES "}", cases[i].cluster,
                           &cases[i].options, &record, err.message);
        CHECK_FAILS(record, cases[i].message);
        CHECK_EQUAL(status, cases[i].status);
    }
}
