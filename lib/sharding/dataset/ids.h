/* One feature's batch of bags in host memory, and the statistics that describe it. */
#ifndef AS_SHARDING_DATASET_IDS_H
#define AS_SHARDING_DATASET_IDS_H

#include "sharding/plan/plan.h"

/* Sample s looks up ids[offsets[s]] up to, not including, ids[offsets[s + 1]]. */
struct as_ids {
    uint32_t samples, count;
    uint32_t *offsets, *ids;
};

/* Zeroed room. Fails, rather than be killed, if the machine lacks it. Free after a failure too. */
bool as_ids_allocate(struct as_ids *ids, int64_t samples, int64_t count, struct as_error *err);
void as_ids_free(struct as_ids *ids);

/* What a shard sees: some samples, with only the ids in its rows, counted from its first row. */
bool as_ids_slice(const struct as_ids *whole, struct as_range samples, struct as_range rows,
                struct as_ids *piece, struct as_error *err);

/* One more than the largest id; 0 if there is none. */
int64_t as_ids_rows_needed(const struct as_ids *ids);

/* Sets the feature's pooling factor, bins and bins_batch_size to the batch's own. */
bool as_ids_compute_stats(const struct as_ids *ids, struct as_feature *feature, struct as_error *err);

/* The bin of an id that occurs `count` times, and the counts that a bin spans. */
int as_bin_of(int64_t count);
int64_t as_bin_min_count(int bin);
int64_t as_bin_max_count(int bin); /* the last bin has no end; this gives 2^16 for it */

#endif
