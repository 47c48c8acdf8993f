/* One feature's batch of ids and offsets in host memory, and the statistics that describe it. */
#ifndef AS_SHARDING_DATASET_IDS_H
#define AS_SHARDING_DATASET_IDS_H

#include "sharding/plan/plan.h"

/* The layout of torch.nn.EmbeddingBag with include_last_offset: sample s looks up ids[offsets[s]]
 * up to, but not including, ids[offsets[s + 1]]. */
struct as_ids {
    uint32_t samples, count;
    uint32_t *offsets, *ids;
};

/* Allocates zeroed arrays. If the machine lacks the memory, it fails rather than risk the OOM
 * killer. Free the ids even after a failure. */
bool as_ids_allocate(struct as_ids *ids, int64_t samples, int64_t count, struct as_error *err);
void as_ids_free(struct as_ids *ids);

/* Copies what a shard sees: a range of samples, with only the ids that fall in its rows, renumbered
 * from the shard's first row. */
bool as_ids_slice(const struct as_ids *whole, struct as_range samples, struct as_range rows,
                  struct as_ids *slice, struct as_error *err);

/* Returns the largest id plus one, or 0 if there are no ids. */
int64_t as_ids_rows_needed(const struct as_ids *ids);

/* Sets the feature's pooling factor, bins and bins_batch_size from the batch. */
bool as_ids_compute_stats(const struct as_ids *ids, struct as_feature *feature,
                          struct as_error *err);

/* Bins are a histogram of distinct ids by how often each occurs in a batch. Bin 0 holds the ids
 * that occur once, and bin k those with a count in (2^(k-1), 2^k]. */
int as_bin_of(int64_t count);
int64_t as_bin_min_count(int bin);
int64_t as_bin_max_count(int bin); /* 2^16 for the last bin, which is really unbounded */

#endif
