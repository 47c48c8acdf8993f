#include "report/sharding/distributed_times.h"

#include <math.h>
#include <string.h>

static bool read_times(const cJSON *measured, const char *key, int ranks, struct as_pool *pool,
                       double **ms, struct as_error *err)
{
    const cJSON *list = NULL;
    if (!as_json_require(measured, key, err) || !as_json_array(measured, key, ranks, &list, err) ||
        !AS_POOL_NEW(pool, *ms, ranks, err))
        return false;
    return as_json_to_reals(list, "a time", 0, 1e12, *ms, err) || as_fail_at(err, "%s", key);
}

static bool read_fabric(struct as_job_layout *fabric, const cJSON *measured, int ranks,
                        struct as_pool *pool, struct as_error *err)
{
    const char *carrier = "";
    int64_t stated = ranks;
    if (!as_json_int(measured, "ranks", 1, INT32_MAX, &stated, err))
        return false;
    if (stated != ranks)
        return as_fail(err, AS_BAD_INPUT, "ranks is %" PRId64 ", but the plan has %d device%s",
                       stated, ranks, AS_PLURAL(ranks));
    return as_json_int(measured, "hosts", 1, ranks, &fabric->hosts, err) &&
           as_json_bool(measured, "shared_cores", &fabric->shares_cores, err) &&
           as_json_string(measured, "carrier", &carrier, err) &&
           (fabric->carrier = as_pool_copy(pool, carrier, strlen(carrier), err)) != NULL;
}

/* A program that rounds each part is allowed a hundredth of the step, and a microsecond or two. */
static bool check_sums(const struct as_distributed_times *step, const double *compute_ms, int ranks,
                       struct as_error *err)
{
    for (int r = 0; r < ranks; r++) {
        const double sum = compute_ms[r] + step->comm_ms[r] + step->wait_ms[r];
        if (fabs(sum - step->ms) > step->ms / 100 + 0.002)
            return as_fail(err, AS_BAD_INPUT,
                           "rank %d's latency, comm_ms and wait_ms add up to %g, but step_ms is %g",
                           r, sum, step->ms);
    }
    return true;
}

/* The formula and stated costs rank plans, and promise no milliseconds on this hardware. */
static bool read_prediction(struct as_distributed_times *step, const cJSON *predicted,
                            struct as_error *err)
{
    const char *model = NULL;
    if (!as_json_is_object(predicted, "it", err) ||
        !as_json_string(predicted, "model", &model, err))
        return false;
    if (!model || strcmp(model, "built-in formula") == 0 || strcmp(model, "cost_ms") == 0 ||
        strcmp(model, "torchrec") == 0)
        return true;
    step->predicts_comm = as_json_get(predicted, "comm_ms") != NULL;
    return as_json_real(predicted, "step_ms", 0, 1e12, &step->predicted_ms, err);
}

bool as_distributed_times_read(struct as_distributed_times *step, const cJSON *record, const double *compute_ms,
                        int ranks, struct as_pool *pool, struct as_error *err)
{
    const cJSON *measured = as_json_get(record, "measured"),
                *predicted = as_json_get(record, "predicted");
    *step = (struct as_distributed_times){0};
    if (!as_json_bool(measured, "distributed", &step->fabric.is_distributed, err))
        return as_fail_at(err, "measured");
    if (!step->fabric.is_distributed)
        return true;
    if (!read_fabric(&step->fabric, measured, ranks, pool, err) ||
        !as_json_require(measured, "step_ms", err) ||
        !as_json_real(measured, "step_ms", 0, 1e12, &step->ms, err) ||
        !read_times(measured, "comm_ms", ranks, pool, &step->comm_ms, err) ||
        !read_times(measured, "wait_ms", ranks, pool, &step->wait_ms, err) ||
        !check_sums(step, compute_ms, ranks, err))
        return as_fail_at(err, "measured");
    return !predicted || read_prediction(step, predicted, err) || as_fail_at(err, "predicted");
}

bool as_job_layout_equal(const struct as_job_layout *a, const struct as_job_layout *b)
{
    if (!a->is_distributed || !b->is_distributed)
        return a->is_distributed == b->is_distributed;
    return a->shares_cores == b->shares_cores && a->hosts == b->hosts &&
           strcmp(a->carrier, b->carrier) == 0;
}
