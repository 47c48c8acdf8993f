/* Derives a shard's workload, and AutoShard's features, from its table's statistics. */
#include "sharding/cost/workload.h"

#include "core/random.h"
#include "sharding/dataset/ids.h"
#include "sharding/dataset/reuse.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_PROFILES = 1 << 18, FIRST_HOT_BIN = 6 };

/* The number of distinct ids of one batch in each reuse bin. */
struct as_reuse_profile {
    double distinct[AS_BINS];
};

void as_reuse_profiler_free(struct as_reuse_profiler *profiler)
{
    as_hash_index_free(&profiler->index);
    free(profiler->profiles);
    profiler->profiles = NULL;
    profiler->capacity = 0;
}

static uint64_t key_of(const struct as_feature *feature, int64_t rows)
{
    const uint64_t ids = as_hash_real((uint64_t)feature->bins_batch_size, feature->pooling_factor);
    return as_hash(as_hash((uint64_t)rows, ids),
                   as_hash_bytes(feature->bins, sizeof feature->bins));
}

const struct as_popularity *as_reuse_profiler_popularity(struct as_reuse_profiler *p,
                                                         const struct as_feature *feature,
                                                         int64_t rows)
{
    const uint64_t key = key_of(feature, rows);
    if (p->popularity.nclasses == 0 || key != p->popularity_key)
        as_popularity_fit(&p->popularity, feature, rows);
    p->popularity_key = key;
    return &p->popularity;
}

/* Mirrors the two ways of generating synthetic ids: from the bins if they were counted at this
 * batch size, and otherwise from the fitted popularity distribution. */
static struct as_reuse_profile fit_profile(struct as_reuse_profiler *p,
                                           const struct as_feature *feature, int64_t rows,
                                           int64_t samples)
{
    const int64_t lookups = llround(feature->pooling_factor * (double)samples);
    struct as_reuse_profile profile = {0};
    if (lookups == 0 || rows == 0)
        return profile;
    if (samples == feature->bins_batch_size && as_bins_total(feature->bins) > 0) {
        struct as_reuse reuse = as_reuse_fit(feature->bins, rows, lookups);
        for (int k = 0; k < AS_BINS; k++)
            profile.distinct[k] = (double)reuse.distinct[k];
    } else {
        as_popularity_expected_bins(as_reuse_profiler_popularity(p, feature, rows), (double)lookups,
                                    profile.distinct);
    }
    return profile;
}

/* The result is valid until the next call. A full cache is emptied. */
static const struct as_reuse_profile *profile_of(struct as_reuse_profiler *p,
                                                 const struct as_feature *feature, int64_t rows,
                                                 int64_t samples, struct as_error *err)
{
    const uint64_t key = as_hash(key_of(feature, rows), (uint64_t)samples);
    if (p->index.count == MAX_PROFILES)
        as_reuse_profiler_free(p);

    const size_t known = p->index.count;
    uint32_t number;
    if (!AS_GROW(p->profiles, p->capacity, known + 1, err) ||
        !as_hash_index_put(&p->index, key, &number, err))
        return NULL;
    if (number == known)
        p->profiles[number] = fit_profile(p, feature, rows, samples);
    return &p->profiles[number];
}

/* The table that a shard belongs to, and the part of the batch that it processes. */
struct shard_batch {
    const struct as_table *table;
    int64_t global_size, samples;
    double id_share;
};

static struct shard_batch batch_of(const struct as_reuse_profiler *profiler,
                                   const struct as_task *task, const struct as_plan *plan,
                                   const struct as_shard *shard)
{
    struct shard_batch batch = {.table = &task->tables[shard->table]};
    batch.global_size = profiler->ignores_batch ? AS_DEFAULT_BATCH : task->batch_size;
    batch.samples = plan->sharding[shard->table] == AS_DATA_PARALLEL
                        ? AS_CEIL_DIV(batch.global_size, plan->ndevices)
                        : batch.global_size;
    batch.id_share = as_shard_id_share(task, shard);
    return batch;
}

static struct as_feature feature_of(const struct as_reuse_profiler *profiler,
                                    struct shard_batch batch, size_t f)
{
    struct as_feature feature = batch.table->features[f];
    if (profiler->ignores_batch)
        feature.bins_batch_size = batch.global_size;
    return feature;
}

/* Assumes that features which share a table never look up the same row. */
static bool count_distinct(struct as_reuse_profiler *profiler, struct shard_batch batch,
                           double distinct[AS_BINS], struct as_error *err)
{
    for (int k = 0; k < AS_BINS; k++)
        distinct[k] = 0;
    for (size_t f = 0; f < batch.table->nfeatures; f++) {
        const struct as_feature feature = feature_of(profiler, batch, f);
        const struct as_reuse_profile *profile =
            profile_of(profiler, &feature, batch.table->rows,
                       as_feature_samples(&feature, batch.samples), err);
        if (!profile)
            return false;
        for (int k = 0; k < AS_BINS; k++)
            distinct[k] += profile->distinct[k];
    }
    return true;
}

bool as_shard_workload(struct as_reuse_profiler *profiler, const struct as_task *task,
                       const struct as_plan *plan, const struct as_shard *shard,
                       struct as_workload *workload, struct as_error *err)
{
    const struct shard_batch batch = batch_of(profiler, task, plan, shard);
    double distinct[AS_BINS], lookups = 0, hot_lookups = 0;
    if (!count_distinct(profiler, batch, distinct, err))
        return false;
    for (int k = 0; k < AS_BINS; k++) {
        double in_bin = distinct[k] * (double)(as_bin_min_count(k) + as_bin_max_count(k)) / 2;
        lookups += in_bin;
        hot_lookups += k >= FIRST_HOT_BIN ? in_bin : 0;
    }
    *workload = (struct as_workload){
        .table = batch.table,
        .rows = (double)as_range_size(shard->rows),
        .cols = (double)as_range_size(shard->cols),
        .is_replica = plan->sharding[shard->table] == AS_DATA_PARALLEL,
        .bags = (double)batch.samples * as_table_bags(batch.table),
        .lookups = (double)batch.samples * as_table_pooling_factor(batch.table) * batch.id_share,
        .distinct = fmin(fmin(as_bins_total(distinct), (double)batch.table->rows) * batch.id_share,
                         (double)as_range_size(shard->rows)),
        .once = lookups > 0 ? distinct[0] / lookups : 0,
        .hot = lookups > 0 ? hot_lookups / lookups : 0,
        .output = as_shard_output_size(task, shard, (double)batch.samples),
    };
    return true;
}

bool as_shard_features(struct as_reuse_profiler *profiler, const struct as_task *task,
                       const struct as_plan *plan, const struct as_shard *shard,
                       double features[AS_FEATURES], struct as_error *err)
{
    const struct shard_batch batch = batch_of(profiler, task, plan, shard);
    const struct as_feature first = feature_of(profiler, batch, 0);
    const double rows = (double)as_range_size(shard->rows),
                 cols = (double)as_range_size(shard->cols);
    double *bins = features + AS_FEATURE_BINS;
    features[AS_FEATURE_DIM] = cols;
    features[AS_FEATURE_ROWS] = rows;
    features[AS_FEATURE_POOLING] = as_table_pooling_factor(batch.table) * batch.id_share *
                                   ((double)batch.samples / (double)batch.global_size);
    features[AS_FEATURE_GIB] = rows * as_weight_row_bytes(batch.table, (int64_t)cols) / AS_GIB;

    const bool has_exact_bins =
        batch.table->nfeatures == 1 &&
        as_feature_samples(&first, batch.samples) == first.bins_batch_size &&
        as_bins_total(first.bins) > 0;
    if (!has_exact_bins && !count_distinct(profiler, batch, bins, err))
        return false;
    const double total = has_exact_bins ? 1 : fmax(as_bins_total(bins), 1e-300);
    for (int k = 0; k < AS_BINS; k++)
        bins[k] = has_exact_bins ? first.bins[k] : bins[k] / total;
    return true;
}
