/* The exported planner. */
#include "api/result.h"
#include "sharding/export/torchrec.h"
#include "sharding/planner/algorithm.h"

#include <stdlib.h>
#include <string.h>

static void forward_warning(void *context, const char *message)
{
    const struct autoshard_planning *options = context;
    if (options->warn)
        options->warn(message);
}

static bool plan_record(const struct as_plan_options *options, const struct as_observer *observer,
                        struct as_record *record, struct as_error *err)
{
    const struct as_algorithm *search = as_algorithm_find("search", err);
    struct as_planner planner;
    struct as_task task = {0};
    struct as_plan_attempt attempt = {.algorithm = search, .task = &task, .number = -1};
    bool ok = as_planner_open(&planner, options, &search, 1, observer, err) &&
              as_task_read(&task, record->json, observer, err);
    as_task_set_sharding_groups(&task, 1);
    as_record_drop(record, "measured");
    as_record_drop(record, "error");
    ok = ok && as_planner_run(&planner, &attempt, err) &&
         as_plan_attempt_emit(&attempt, search->name, record, err) &&
         as_torchrec_check(&attempt.plan, &task, err);
    as_plan_attempt_free(&attempt);
    as_task_free(&task);
    as_planner_close(&planner);
    return ok;
}

static enum autoshard_status status_of(enum as_code code)
{
    if (code == AS_NO_FIT)
        return AUTOSHARD_NO_FIT;
    return code == AS_IO || code == AS_TOO_LARGE ? AUTOSHARD_FAILED : AUTOSHARD_INVALID;
}

enum autoshard_status autoshard_plan(const char *task, const char *cluster,
                                     const struct autoshard_planning *options, char **planned,
                                     char error[AUTOSHARD_ERROR_BYTES])
{
    struct autoshard_planning given = options ? *options : (struct autoshard_planning){0};
    const struct as_observer observer = {.warn = forward_warning, .context = &given};
    struct as_plan_options o = as_plan_defaults();
    struct as_record record = {0};
    struct as_error err;
    int64_t lines;
    cJSON *topology = cluster ? as_json_parse(cluster, strlen(cluster), &lines, &err) : NULL;
    o.cluster.json = topology;
    o.costs.hardware = given.hardware;
    o.costs.cost_model = given.cost_model;
    o.replicate = given.replicate;
    o.time_limit = given.time_limit;
    o.seed = given.seed;
    *planned = NULL;
    bool ok = !cluster || (topology && as_json_is_object(topology, "it", &err)) ||
              as_fail_at(&err, "the cluster");
    ok = ok && (as_record_parse(&record, task, strlen(task), &err) || as_fail_at(&err, "the task"));
    ok = ok && plan_record(&o, &observer, &record, &err) && as_strbuf_ok(&record.text, &err) &&
         (*planned = as_alloc(record.text.length + sizeof "{}", 1, &err));
    if (ok)
        snprintf(*planned, record.text.length + sizeof "{}", "{%s}", as_strbuf_cstr(&record.text));
    as_record_free(&record);
    cJSON_Delete(topology);
    return as_api_result(ok, &err, error) ? AUTOSHARD_OK : status_of(err.code);
}

void autoshard_free(char *record)
{
    free(record);
}
