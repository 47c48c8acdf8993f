#include "sharding/cost/workload.h"

#include "core/random.h"
#include "sharding/dataset/ids.h"
#include "sharding/dataset/reuse.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_PROFILES = 1 << 18, FIRST_HOT_BIN = 6 };

/* How many distinct ids of one batch lie in each bin. */
struct as_reuse_profile {
    double distinct[AS_BINS];
};

void as_reuse_profiler_free(struct as_reuse_profiler *profiler)
{
    as_index_free(&profiler->index);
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
                                                   const struct as_feature *feature, int64_t rows)
{
    const uint64_t key = key_of(feature, rows);
    if (p->popularity.nclasses == 0 || key != p->popularity_key)
        as_popularity_fit(&p->popularity, feature, rows);
    p->popularity_key = key;
    return &p->popularity;
}

/* The same two ways in which synthetic ids are made. */
static struct as_reuse_profile fit(struct as_reuse_profiler *p, const struct as_feature *feature, int64_t rows,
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

/* Valid until the next call. */
static const struct as_reuse_profile *profile_of(struct as_reuse_profiler *p, const struct as_feature *feature,
                                           int64_t rows, int64_t samples, struct as_error *err)
{
    const uint64_t key = as_hash(key_of(feature, rows), (uint64_t)samples);
    if (p->index.count == MOST_PROFILES)
        as_reuse_profiler_free(p);

    const size_t known = p->index.count;
    uint32_t number;
    struct as_reuse_profile *profiles =
        as_grow(p->profiles, &p->capacity, known + 1, sizeof *profiles, err);
    if (!profiles)
        return NULL;
    p->profiles = profiles;
    if (!as_index_put(&p->index, key, &number, err))
        return NULL;
    if (number == known)
        profiles[number] = fit(p, feature, rows, samples);
    return &profiles[number];
}

/* A shard as the profiler sees it. */
struct view {
    const struct as_table *table;
    int64_t batch, samples;
    double id_share;
};

static struct view view_of(const struct as_reuse_profiler *profiler, const struct as_task *task,
                           const struct as_plan *plan, const struct as_shard *shard)
{
    struct view view = {&task->tables[shard->table]};
    view.batch = profiler->ignores_batch ? AS_DEFAULT_BATCH : task->batch_size;
    view.samples = plan->sharding[shard->table] == AS_DATA_PARALLEL
                       ? AS_CEIL_DIV(view.batch, plan->ndevices)
                       : view.batch;
    view.id_share = as_shard_id_share(task, shard);
    return view;
}

static struct as_feature feature_of(const struct as_reuse_profiler *profiler, struct view view, size_t f)
{
    struct as_feature feature = view.table->features[f];
    if (profiler->ignores_batch)
        feature.bins_batch_size = view.batch;
    return feature;
}

/* Features that share a table are taken to meet in none of its rows. */
static bool count_distinct(struct as_reuse_profiler *profiler, struct view view, double distinct[AS_BINS],
                           struct as_error *err)
{
    for (int k = 0; k < AS_BINS; k++)
        distinct[k] = 0;
    for (size_t f = 0; f < view.table->nfeatures; f++) {
        const struct as_feature feature = feature_of(profiler, view, f);
        const struct as_reuse_profile *profile =
            profile_of(profiler, &feature, view.table->rows, view.samples, err);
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
    const struct view view = view_of(profiler, task, plan, shard);
    double distinct[AS_BINS], uses = 0, hot_uses = 0;
    if (!count_distinct(profiler, view, distinct, err))
        return false;
    for (int k = 0; k < AS_BINS; k++) {
        double in_bin = distinct[k] * (double)(as_bin_min_count(k) + as_bin_max_count(k)) / 2;
        uses += in_bin;
        hot_uses += k >= FIRST_HOT_BIN ? in_bin : 0;
    }
    *workload = (struct as_workload){
        .table = view.table,
        .rows = (double)as_range_size(shard->rows),
        .cols = (double)as_range_size(shard->cols),
        .is_replica = plan->sharding[shard->table] == AS_DATA_PARALLEL,
        .bags = (double)view.samples * (double)view.table->nfeatures,
        .lookups = (double)view.samples * as_table_pooling_factor(view.table) * view.id_share,
        .distinct = fmin(fmin(as_bins_total(distinct), (double)view.table->rows) * view.id_share,
                         (double)as_range_size(shard->rows)),
        .once = uses > 0 ? distinct[0] / uses : 0,
        .hot = uses > 0 ? hot_uses / uses : 0,
        .output = as_shard_output_size(task, shard, (double)view.samples),
    };
    return true;
}

bool as_shard_features(struct as_reuse_profiler *profiler, const struct as_task *task,
                       const struct as_plan *plan, const struct as_shard *shard,
                       double features[AS_FEATURES], struct as_error *err)
{
    const struct view view = view_of(profiler, task, plan, shard);
    const struct as_feature first = feature_of(profiler, view, 0);
    const double rows = (double)as_range_size(shard->rows),
                 cols = (double)as_range_size(shard->cols);
    double *bins = features + AS_FEATURE_BINS;
    features[AS_FEATURE_DIM] = cols;
    features[AS_FEATURE_ROWS] = rows;
    features[AS_FEATURE_POOLING] = as_table_pooling_factor(view.table) * view.id_share *
                                   ((double)view.samples / (double)view.batch);
    features[AS_FEATURE_GIB] = rows * cols * (double)as_dtype_bytes(view.table->dtype) / AS_GIB;

    const bool as_stated = view.table->nfeatures == 1 && view.samples == first.bins_batch_size &&
                           as_bins_total(first.bins) > 0;
    if (!as_stated && !count_distinct(profiler, view, bins, err))
        return false;
    const double total = as_stated ? 1 : fmax(as_bins_total(bins), 1e-300);
    for (int k = 0; k < AS_BINS; k++)
        bins[k] = as_stated ? first.bins[k] : bins[k] / total;
    return true;
}
