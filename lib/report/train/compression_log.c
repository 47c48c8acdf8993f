/* Adds up a run's volume, time and codec records. */
#include "report/train/compression_log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)AS_TIME_PARTS <= (int)AS_CODEC_METRICS,
               "the sums must hold either kind of record");

double as_compression_mean(const struct as_compression_sums *sums, int metric)
{
    return sums->count > 0 ? sums->values[metric] / (double)sums->count : NAN;
}

static void accumulate(struct as_compression_sums *sums, const struct as_compression_sums *one)
{
    if (sums->timing != one->timing)
        *sums = (struct as_compression_sums){.timing = one->timing};
    sums->count++;
    for (size_t i = 0; i < AS_COUNT(sums->values); i++)
        sums->values[i] += one->values[i];
}

bool as_compression_log_add_volume(struct as_compression_log *log, const cJSON *record,
                                   struct as_error *err)
{
    if (!as_json_require(record, "mean_relative_volume", err) ||
        !as_json_real(record, "mean_relative_volume", 0, AS_MAX_CODEC_RATIO, &log->volume, err))
        return false;
    log->has_volume = true;
    return true;
}

bool as_compression_log_add_time(struct as_compression_log *log, const cJSON *record,
                                 struct as_error *err)
{
    static const char *const keys[AS_TIME_PARTS] = {"step_s", "exchange_s", "coding_s",
                                                    "computation_s"};
    struct as_compression_sums one = {0};
    const cJSON *times;
    if (!as_field_times(record, &one.timing, &times, err) ||
        (!times && !as_json_require(record, "measured", err)))
        return false;
    for (int part = 0; part < AS_TIME_PARTS; part++)
        if (!as_field_real(times, keys[part], 1e9, &one.values[part], err))
            return as_fail_at(err, "%s", as_timing_names[one.timing]);
    accumulate(&log->steps, &one);
    return true;
}

/* Every step logs its tensors in the same order, so the search starts at the latest one. */
static struct as_codec_stats *find_or_add_tensor(struct as_compression_log *log, const char *name,
                                                 struct as_mem_arena *arena, struct as_error *err)
{
    for (size_t i = 0; i < log->count; i++, log->latest = (log->latest + 1) % log->count)
        if (strcmp(log->tensors[log->latest].name, name) == 0)
            return &log->tensors[log->latest];
    const struct as_codec_stats tensor = {.name =
                                              as_mem_arena_copy(arena, name, strlen(name), err)};
    if (!tensor.name)
        return NULL;
    if (!AS_GROW(log->tensors, log->capacity, log->count + 1, err))
        return NULL;
    log->tensors[log->count] = tensor;
    return &log->tensors[log->count++];
}

bool as_compression_log_add_codec(struct as_compression_log *log, const cJSON *record,
                                  struct as_mem_arena *arena, struct as_error *err)
{
    struct as_compression_sums one = {0};
    double *metrics = one.values;
    const cJSON *times;
    const char *name = "";
    int64_t elements;
    if (!as_json_require(record, "tensor", err) || !as_json_string(record, "tensor", &name, err) ||
        !as_field_required_count(record, "elements", &elements, err))
        return false;
    if (!as_field_real(record, "kept", 1e16, &metrics[AS_CODEC_KEPT], err) ||
        !as_field_real(record, "index_volume", AS_MAX_CODEC_RATIO, &metrics[AS_CODEC_INDEX_VOLUME],
                       err) ||
        !as_field_real(record, "value_volume", AS_MAX_CODEC_RATIO, &metrics[AS_CODEC_VALUE_VOLUME],
                       err))
        return false;
    if (!as_field_times(record, &one.timing, &times, err))
        return false;
    if (!as_field_real(times, "encode_ms", 1e12, &metrics[AS_CODEC_ENCODE_MS], err) ||
        !as_field_real(times, "decode_ms", 1e12, &metrics[AS_CODEC_DECODE_MS], err))
        return as_fail_at(err, "%s", as_timing_names[one.timing]);
    struct as_codec_stats *tensor = find_or_add_tensor(log, name, arena, err);
    if (!tensor)
        return false;
    tensor->elements = elements;
    accumulate(&tensor->sums, &one);
    return true;
}

void as_compression_log_free(struct as_compression_log *log)
{
    free(log->tensors);
    *log = (struct as_compression_log){0};
}
