/* Allocates and slices batches of ids, and counts their bins. */
#include "sharding/dataset/ids.h"

#include "core/machine.h"
#include "core/number.h"
#include "kernels/cpu/radix_sort.h"

#include <stdlib.h>

int as_bin_of(int64_t count)
{
    return count <= 1 ? 0 : AS_MIN(64 - __builtin_clzll((uint64_t)count - 1), AS_BINS - 1);
}

int64_t as_bin_max_count(int bin)
{
    return (int64_t)1 << bin;
}

int64_t as_bin_min_count(int bin)
{
    return as_bin_max_count(bin) / 2 + 1;
}

/* Linux overcommits memory, so a large request is first compared with what is free. */
static bool check_free_memory(int64_t count, int64_t bytes, struct as_error *err)
{
    return bytes < 16 * AS_MIB || bytes < as_machine_free_bytes() ||
           as_fail(err, AS_TOO_LARGE,
                   "%" PRId64 " ids need %s, which this machine does not have free; use a smaller "
                   "batch",
                   count, as_bytes((double)bytes).text);
}

bool as_ids_allocate(struct as_ids *ids, int64_t samples, int64_t count, struct as_error *err)
{
    *ids = (struct as_ids){.samples = (uint32_t)samples, .count = (uint32_t)count};
    if (count > AS_BAGS_MAX_IDS)
        return as_fail(err, AS_TOO_LARGE,
                       "%" PRId64 " ids in one batch exceed the limit of %" PRId64
                       "; use a smaller batch",
                       count, AS_BAGS_MAX_IDS);
    return check_free_memory(count, (samples + count) * (int64_t)sizeof(uint32_t), err) &&
           AS_NEW(ids->offsets, samples + 1, err) && AS_NEW(ids->ids, count, err);
}

void as_ids_free(struct as_ids *ids)
{
    free(ids->offsets);
    free(ids->ids);
    *ids = (struct as_ids){0};
}

bool as_ids_slice(const struct as_ids *whole, struct as_range samples, struct as_range rows,
                  struct as_ids *slice, struct as_error *err)
{
    const uint32_t *offsets = whole->offsets + samples.first;
    const int64_t nsamples = as_range_size(samples);
    uint32_t count = 0;
    for (uint32_t at = offsets[0]; at < offsets[nsamples]; at++)
        count += whole->ids[at] >= rows.first && whole->ids[at] < rows.end;
    if (!as_ids_allocate(slice, nsamples, count, err))
        return false;

    count = 0;
    for (int64_t s = 0; s < nsamples; s++) {
        for (uint32_t at = offsets[s]; at < offsets[s + 1]; at++)
            if (whole->ids[at] >= rows.first && whole->ids[at] < rows.end)
                slice->ids[count++] = (uint32_t)(whole->ids[at] - rows.first);
        slice->offsets[s + 1] = count;
    }
    return true;
}

int64_t as_ids_rows_needed(const struct as_ids *ids)
{
    uint32_t largest = 0;
    for (uint32_t i = 0; i < ids->count; i++)
        largest = AS_MAX(largest, ids->ids[i]);
    return ids->count > 0 ? (int64_t)largest + 1 : 0;
}

bool as_ids_compute_stats(const struct as_ids *ids, struct as_feature *feature,
                          struct as_error *err)
{
    const size_t count = ids->count;
    as_sort_entry *entries;
    if (!check_free_memory(ids->count, 2 * (int64_t)(count * sizeof *entries), err) ||
        !AS_NEW(entries, 2 * count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        entries[i] = as_make_entry(ids->ids[i], 0);
    const as_sort_entry *sorted =
        as_sort_entries(entries, entries + count, count, 0, (uint32_t)as_ids_rows_needed(ids));

    int64_t in_bin[AS_BINS] = {0}, distinct = 0;
    for (size_t first = 0, end = 0; first < count; first = end, distinct++) {
        while (end < count && sorted[end] == sorted[first])
            end++;
        in_bin[as_bin_of((int64_t)(end - first))]++;
    }
    free(entries);

    for (int k = 0; k < AS_BINS; k++)
        feature->bins[k] = (double)in_bin[k] / (double)AS_MAX(distinct, 1);
    feature->pooling_factor = (double)count / ids->samples;
    feature->bins_batch_size = ids->samples;
    return true;
}
