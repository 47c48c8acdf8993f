/* The exported writer of traces. */
#include "api/result.h"
#include "sharding/dataset/ids.h"
#include "sharding/dataset/trace.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(AUTOSHARD_BINS == AS_BINS, "the header stands alone, and so repeats this");

static bool has_valid_offsets(const struct autoshard_ids *ids)
{
    const uint32_t samples = ids->samples;
    if (samples < 1 || samples > AS_MAX_BATCH)
        return false;
    for (uint32_t s = 0; s < samples; s++)
        if (ids->offsets[s] > ids->offsets[s + 1])
            return false;
    return ids->offsets[0] == 0 && ids->offsets[samples] == ids->count;
}

/* The trace is as long as its longest feature. */
static bool check_features(const struct autoshard_ids *features, int64_t count, uint32_t *samples,
                           struct as_error *err)
{
    if (count < 1 || count > AS_MAX_TABLES)
        return as_fail(err, AS_BAD_INPUT, "a trace has 1 to %d features", AS_MAX_TABLES);
    for (int64_t i = 0; i < count; i++) {
        if (!has_valid_offsets(&features[i]))
            return as_fail(err, AS_BAD_INPUT,
                           "feature %" PRId64
                           ": its offsets do not divide its ids into 1 to %d bags",
                           i, AS_MAX_BATCH);
        *samples = AS_MAX(*samples, features[i].samples);
    }
    return true;
}

/* `padded` has the trace's length, and space for its offsets. */
static bool add_feature(struct as_trace_writer *writer, const struct autoshard_ids *given,
                        struct as_ids padded, struct autoshard_statistics *statistics,
                        struct as_error *err)
{
    const struct as_ids ids = {.samples = given->samples,
                               .count = given->count,
                               .offsets = (uint32_t *)given->offsets,
                               .ids = (uint32_t *)given->ids};
    struct as_feature feature = {0};
    padded.count = ids.count;
    padded.ids = ids.ids;
    for (uint32_t s = 0; s <= padded.samples; s++)
        padded.offsets[s] = ids.offsets[AS_MIN(s, ids.samples)];
    if (!as_ids_compute_stats(&ids, &feature, err) || !as_trace_writer_add(writer, &padded, err))
        return false;
    statistics->pooling_factor = feature.pooling_factor;
    memcpy(statistics->bins, feature.bins, sizeof feature.bins);
    return true;
}

bool autoshard_write_trace(const char *folder, const struct autoshard_ids *features, int64_t count,
                           struct autoshard_statistics *statistics, char fingerprint[17],
                           char error[AUTOSHARD_ERROR_BYTES])
{
    char path[PATH_MAX];
    struct as_file file = {0};
    struct as_trace_writer writer = {0};
    struct as_error err;
    struct as_ids padded = {0};
    bool ok = check_features(features, count, &padded.samples, &err) &&
              AS_NEW(padded.offsets, padded.samples + 1, &err);
    ok = ok && as_make_folders(folder, &err) && as_path_join(path, folder, AS_TRACE_FILE, &err) &&
         as_file_create(&file, path, &err);
    if (ok)
        as_trace_writer_begin(&writer, &file, count);
    for (int64_t i = 0; ok && i < count; i++)
        ok = add_feature(&writer, &features[i], padded, &statistics[i], &err) ||
             as_fail_at(&err, "feature %" PRId64, i);
    ok = ok && as_trace_writer_finish(&writer, &err) && as_file_commit(&file, &err);
    memcpy(fingerprint, writer.fingerprint, sizeof writer.fingerprint);
    as_trace_writer_free(&writer);
    as_file_discard(&file);
    free(padded.offsets);
    return as_api_result(ok, &err, error);
}
