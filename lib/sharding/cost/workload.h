/* What a shard makes its device do in one step, worked out from its table's statistics. No ids are
 * read, so a row block gets the share of them that its shard states. */
#ifndef AS_SHARDING_COST_WORKLOAD_H
#define AS_SHARDING_COST_WORKLOAD_H

#include "core/index.h"
#include "sharding/dataset/popularity.h"
#include "sharding/plan/output_size.h"

/* Fitting a feature's reuse takes up to a millisecond, so a profiler remembers each fit. A zeroed
 * one is ready. It serves one thread at a time. */
struct as_reuse_profiler {
    bool ignores_batch; /* read every task as if it stated no batch size */
    struct as_index index;
    struct as_reuse_profile *profiles;
    size_t capacity;
    uint64_t popularity_key; /* of the latest fit */
    struct as_popularity popularity;
};

void as_reuse_profiler_free(struct as_reuse_profiler *profiler);

/* as_popularity_fit. Valid until the profiler's next use. */
const struct as_popularity *as_reuse_profiler_popularity(struct as_reuse_profiler *profiler,
                                                   const struct as_feature *feature, int64_t rows);

struct as_workload {
    const struct as_table *table;
    double rows, cols;
    bool is_replica;
    double bags, lookups; /* over all its features */
    double distinct;      /* rows that the batch touches */
    double once, hot;     /* the shares of lookups that go to rows seen once, and over 32 times */
    struct as_output_size output;
};

bool as_shard_workload(struct as_reuse_profiler *profiler, const struct as_task *task,
                       const struct as_plan *plan, const struct as_shard *shard,
                       struct as_workload *workload, struct as_error *err);

/* AutoShard's description of a table, before the first three are standardised. */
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
