/* The exported check of a plan that TorchRec is about to train. */
#include "api/result.h"
#include "sharding/export/torchrec.h"
#include "sharding/plan/recount.h"

#include <string.h>

static bool set_memory_limits(struct as_plan *plan, const struct autoshard_cap *caps, int64_t count,
                              struct as_error *err)
{
    if (count != plan->ndevices)
        return as_fail(err, AS_BAD_PLAN, "the plan has %d device%s, but %" PRId64 " memory limit%s",
                       plan->ndevices, AS_PLURAL(plan->ndevices), count, AS_PLURAL(count));
    if (!AS_ARENA_NEW(&plan->arena, plan->capacity[AS_HBM], count, err) ||
        !AS_ARENA_NEW(&plan->arena, plan->reserve, count, err))
        return false;
    for (int64_t d = 0; d < count; d++) {
        if (caps[d].bytes < 0 || caps[d].reserve_bytes < 0)
            return as_fail(err, AS_BAD_PLAN,
                           "device %" PRId64 " has a negative memory limit or reserve", d);
        plan->capacity[AS_HBM][d] = caps[d].bytes;
        plan->reserve[d] = caps[d].reserve_bytes;
    }
    return true;
}

bool autoshard_check_plan(const char *record, const struct autoshard_cap *caps, int64_t count,
                          char error[AUTOSHARD_ERROR_BYTES])
{
    struct as_task task = {0};
    struct as_plan plan = {0};
    struct as_error err;
    int64_t lines;
    cJSON *json = as_json_parse(record, strlen(record), &lines, &err);
    bool ok =
        json && as_task_read(&task, json, NULL, &err) && as_plan_read(&plan, &task, json, &err);
    ok = ok && as_torchrec_check(&plan, &task, &err) &&
         (!as_json_string_is(json, "device", "cpu") || as_torchrec_check_cpu(&plan, &task, &err));
    if (ok && count != 0)
        ok = as_torchrec_check_optimizers(&task, &err) &&
             set_memory_limits(&plan, caps, count, &err) && as_plan_recount(&plan, &task, &err);
    as_plan_free(&plan);
    as_task_free(&task);
    cJSON_Delete(json);
    return as_api_result(ok, &err, error);
}
