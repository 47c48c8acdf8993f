#include "report/train/compression_log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)AS_TIME_PARTS <= (int)AS_CODEC_METRICS, "a tally holds either");

double as_compression_mean(const struct as_compression_sums *tally, int figure)
{
    return tally->count > 0 ? tally->sums[figure] / (double)tally->count : NAN;
}

static void add_to(struct as_compression_sums *tally, const struct as_compression_sums *one)
{
    if (tally->timing != one->timing)
        *tally = (struct as_compression_sums){one->timing};
    tally->count++;
    for (size_t i = 0; i < AS_COUNT(tally->sums); i++)
        tally->sums[i] += one->sums[i];
}

bool as_compression_log_add_volume(struct as_compression_log *log, const cJSON *record, struct as_error *err)
{
    if (!as_json_require(record, "mean_relative_volume", err) ||
        !as_json_real(record, "mean_relative_volume", 0, AS_MAX_CODEC_RATIO, &log->volume, err))
        return false;
    log->has_volume = true;
    return true;
}

bool as_compression_log_add_time(struct as_compression_log *log, const cJSON *record, struct as_error *err)
{
    static const char *const keys[AS_TIME_PARTS] = {"step_s", "exchange_s", "coding_s",
                                                    "computation_s"};
    struct as_compression_sums one = {0};
    const cJSON *times;
    if (!as_field_times(record, &one.timing, &times, err) ||
        (!times && !as_json_require(record, "measured", err)))
        return false;
    for (int part = 0; part < AS_TIME_PARTS; part++)
        if (!as_field_real(times, keys[part], 1e9, &one.sums[part], err))
            return as_fail_at(err, "%s", as_timing_names[one.timing]);
    add_to(&log->steps, &one);
    return true;
}

/* Every step has them in the same order, so the search starts at the latest. */
static struct as_codec_stats *tensor_named(struct as_compression_log *log, const char *name,
                                            struct as_pool *pool, struct as_error *err)
{
    for (size_t i = 0; i < log->count; i++, log->latest = (log->latest + 1) % log->count)
        if (strcmp(log->tensors[log->latest].name, name) == 0)
            return &log->tensors[log->latest];
    const struct as_codec_stats tensor = {as_pool_copy(pool, name, strlen(name), err)};
    struct as_codec_stats *tensors =
        tensor.name ? as_grow(log->tensors, &log->capacity, log->count + 1, sizeof tensor, err)
                    : NULL;
    if (!tensors)
        return NULL;
    log->tensors = tensors;
    tensors[log->count] = tensor;
    return &tensors[log->count++];
}

bool as_compression_log_add_codec(struct as_compression_log *log, const cJSON *record, struct as_pool *pool,
                         struct as_error *err)
{
    struct as_compression_sums one = {0};
    double *figures = one.sums;
    const cJSON *times;
    const char *name = "";
    int64_t elements;
    if (!as_json_require(record, "tensor", err) || !as_json_string(record, "tensor", &name, err) ||
        !as_field_required_count(record, "elements", &elements, err) ||
        !as_field_real(record, "kept", 1e16, &figures[AS_CODEC_KEPT], err) ||
        !as_field_real(record, "index_volume", AS_MAX_CODEC_RATIO, &figures[AS_CODEC_INDEX_VOLUME],
                      err) ||
        !as_field_real(record, "value_volume", AS_MAX_CODEC_RATIO, &figures[AS_CODEC_VALUE_VOLUME],
                      err) ||
        !as_field_times(record, &one.timing, &times, err))
        return false;
    if (!as_field_real(times, "encode_ms", 1e12, &figures[AS_CODEC_ENCODE_MS], err) ||
        !as_field_real(times, "decode_ms", 1e12, &figures[AS_CODEC_DECODE_MS], err))
        return as_fail_at(err, "%s", as_timing_names[one.timing]);
    struct as_codec_stats *tensor = tensor_named(log, name, pool, err);
    if (!tensor)
        return false;
    tensor->elements = elements;
    add_to(&tensor->tally, &one);
    return true;
}

void as_compression_log_free(struct as_compression_log *log)
{
    free(log->tensors);
    *log = (struct as_compression_log){0};
}
