/* Reads, writes and summarizes per-device latencies. */
#include "sharding/plan/latency.h"

#include "core/json_writer.h"
#include "core/number.h"
#include "core/random.h"

#include <math.h>

struct as_latency_stats as_latencies_summarize(const double *ms, int ndevices)
{
    struct as_latency_stats stats = {.max = ms[0], .min = ms[0]};
    for (int d = 0; d < ndevices; d++) {
        stats.max = fmax(stats.max, ms[d]);
        stats.min = fmin(stats.min, ms[d]);
        stats.mean += ms[d];
    }
    stats.mean /= ndevices;
    stats.balance = stats.max > 0 ? stats.min / stats.max : 1;
    return stats;
}

void as_latencies_emit(const double *ms, int ndevices, struct as_strbuf *out)
{
    struct as_latency_stats stats = as_latencies_summarize(ms, ndevices);
    as_json_put_reals(out, "latencies_ms", ms, (size_t)ndevices);
    as_json_put_real(out, "max_ms", stats.max);
    as_json_put_real(out, "min_ms", stats.min);
    as_json_put_real(out, "mean_ms", stats.mean);
    as_json_put_real(out, "balance", stats.balance);
}

bool as_latencies_read(const cJSON *object, int ndevices, double *ms, struct as_error *err)
{
    const cJSON *list = NULL;
    if (!as_json_is_object(object, "it", err) || !as_json_require(object, "latencies_ms", err) ||
        !as_json_array(object, "latencies_ms", ndevices, &list, err))
        return false;
    return as_json_to_reals(list, "a latency", 0, 1e12, ms, err);
}

bool as_timing_group_read(const cJSON *object, uint64_t *group, struct as_error *err)
{
    const char *run = as_json_string_or(object, "run", NULL);
    int64_t number = -1;
    bool ok = as_json_int(object, "group", 0, AS_MAX_EXACT, &number, err);
    *group = number >= 0 ? as_hash_string((uint64_t)number, run) : 0;
    return ok;
}
