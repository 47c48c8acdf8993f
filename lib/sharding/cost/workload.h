/* The work that a shard does in one training step, derived from its table's statistics. No ids are
 * read, so a row-wise shard gets the fraction of the lookups that its id_share states. */
#ifndef AS_SHARDING_COST_WORKLOAD_H
#define AS_SHARDING_COST_WORKLOAD_H

#include "core/hash_index.h"
#include "sharding/dataset/popularity.h"
#include "sharding/plan/output_size.h"

/* Caches each sparse feature's reuse profile, because fitting one takes up to a millisecond. A
 * zeroed profiler is ready to use. It is not thread-safe. */
struct as_reuse_profiler {
    bool ignores_batch; /* treat every task as having the default batch size */
    struct as_hash_index index;
    struct as_reuse_profile *profiles;
    size_t capacity;
    uint64_t popularity_key; /* identifies the distribution below */
    struct as_popularity popularity;
};

void as_reuse_profiler_free(struct as_reuse_profiler *profiler);

/* A cached as_popularity_fit. The result is valid until the profiler's next use. */
const struct as_popularity *as_reuse_profiler_popularity(struct as_reuse_profiler *profiler,
                                                         const struct as_feature *feature,
                                                         int64_t rows);

struct as_workload {
    const struct as_table *table;
    double rows, cols;
    bool is_replica;
    double bags, lookups; /* summed over the table's features */
    double distinct;      /* rows that the batch touches */
    double once, hot;     /* fractions of lookups to rows seen once, and over 32 times */
    struct as_output_size output;
};

bool as_shard_workload(struct as_reuse_profiler *profiler, const struct as_task *task,
                       const struct as_plan *plan, const struct as_shard *shard,
                       struct as_workload *workload, struct as_error *err);

/* AutoShard's 21 table features. The network standardises the first three. */
enum {
    AS_FEATURE_DIM,
    AS_FEATURE_ROWS,
    AS_FEATURE_POOLING,
    AS_FEATURE_GIB,
    AS_FEATURE_BINS,
    AS_FEATURES = AS_FEATURE_BINS + AS_BINS,
};

bool as_shard_features(struct as_reuse_profiler *profiler, const struct as_task *task,
                       const struct as_plan *plan, const struct as_shard *shard,
                       double features[AS_FEATURES], struct as_error *err);

#endif
