/* The exported writer of traces. */
#include "api/result.h"
#include "sharding/dataset/ids.h"
#include "sharding/dataset/trace.h"

#include <string.h>

_Static_assert(AUTOSHARD_BINS == AS_BINS, "the header stands alone, and so repeats this");

static bool has_valid_offsets(const struct autoshard_ids *ids, uint32_t samples)
{
    if (ids->samples != samples || samples < 1 || samples > AS_MAX_BATCH)
        return false;
    for (uint32_t s = 0; s < samples; s++)
        if (ids->offsets[s] > ids->offsets[s + 1])
            return false;
    return ids->offsets[0] == 0 && ids->offsets[samples] == ids->count;
}

static bool add_feature(struct as_trace_writer *writer, const struct autoshard_ids *given,
                        uint32_t samples, struct autoshard_statistics *statistics,
                        struct as_error *err)
{
    const struct as_ids ids = {.samples = given->samples,
                               .count = given->count,
                               .offsets = (uint32_t *)given->offsets,
                               .ids = (uint32_t *)given->ids};
    struct as_feature feature = {0};
    if (!has_valid_offsets(given, samples))
        return as_fail(err, AS_BAD_INPUT,
                       "its offsets do not divide its ids into the batch's bags");
    if (!as_ids_compute_stats(&ids, &feature, err) || !as_trace_writer_add(writer, &ids, err))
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
    bool ok = (count >= 1 && count <= AS_MAX_TABLES) ||
              as_fail(&err, AS_BAD_INPUT, "a trace has 1 to %d features", AS_MAX_TABLES);
    ok = ok && as_make_folders(folder, &err) && as_path_join(path, folder, AS_TRACE_FILE, &err) &&
         as_file_create(&file, path, &err);
    if (ok)
        as_trace_writer_begin(&writer, &file, count);
    for (int64_t i = 0; ok && i < count; i++)
        ok = add_feature(&writer, &features[i], features->samples, &statistics[i], &err) ||
             as_fail_at(&err, "feature %" PRId64, i);
    ok = ok && as_trace_writer_finish(&writer, &err) && as_file_commit(&file, &err);
    memcpy(fingerprint, writer.fingerprint, sizeof writer.fingerprint);
    as_trace_writer_free(&writer);
    as_file_discard(&file);
    return as_api_result(ok, &err, error);
}
