/* Tasks and plans for tests, from JSON in which ' stands for ". */
#ifndef AS_TESTS_UNIT_SHARDING_FIXTURES_H
#define AS_TESTS_UNIT_SHARDING_FIXTURES_H

#include "sharding/plan/plan.h"
#include "tests/check.h"

/* With no `plan`, reads the task alone. Says whether the record was accepted. */
static inline bool read_record(const char *record, struct as_task *task, struct as_plan *plan)
{
    char *text = as_mem_arena_copy(&arena, record, strlen(record), &err);
    int64_t lines;
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    cJSON *json = as_json_parse(text, strlen(text), &lines, &err);
    CHECK_OK(json);
    if (plan)
        *plan = (struct as_plan){0};
    bool ok =
        as_task_read(task, json, NULL, &err) && (!plan || as_plan_read(plan, task, json, &err));
    cJSON_Delete(json);
    if (!ok && plan)
        as_plan_free(plan);
    if (!ok)
        as_task_free(task);
    return ok;
}

#define FORMAT(...) as_mem_arena_format(&arena, &err, __VA_ARGS__)

/* Up to 20 small tables; or up to 8, each with a cost_ms. */
static inline void random_task(struct as_task *task, bool has_costs)
{
    static const char *const optimizers[] = {"null", "'rowwise_adagrad'", "'adam'"};
    struct as_strbuf text = {0};
    as_strbuf_printf(&text, "{'batch_size':%d,'optimizer':%s,'tables':[", (int)random_in(1, 99),
                     optimizers[random_in(0, 2)]);
    for (int64_t left = random_in(1, has_costs ? 8 : 20); left > 0; left--)
        as_strbuf_printf(&text, "{'rows':%d,'dim':%d,'pooling_factor':%d,'cost_ms':%s}%s",
                         (int)random_in(1, 1 << random_in(1, 13)), 4 * (int)random_in(1, 8),
                         (int)random_in(0, 1 << random_in(0, 6)),
                         has_costs ? FORMAT("%d", (int)random_in(0, 99)) : "null",
                         left > 1 ? "," : "]}");
    CHECK_OK(read_record(text.data, task, NULL));
    as_strbuf_free(&text);
}

#endif
