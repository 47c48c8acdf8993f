/* Chooses the evidence for a table's miss rates, and combines that of its features. */
#include "sharding/cost/miss_rate.h"

#include "sharding/cost/trace_curve.h"

#include <math.h>
#include <stdlib.h>

/* How many lookups to follow: for a whole task, which bounds the planning time, and for one table.
 * Sampling the rows lets several times as many be read. */
enum {
    TASK_FOLLOWED = 1 << 22,
    MIN_FOLLOWED = 1 << 11,
    MAX_FOLLOWED = 1 << 18,
    READ_PER_FOLLOWED = 8
};

/* A feature's true number of samples in the trace. Any others are padding. */
static double traced_samples(const struct as_feature *f, int64_t trace_samples)
{
    return (double)(f->batch_ratio > 0 ? AS_MIN(f->bins_batch_size, trace_samples) : trace_samples);
}

/* Merges the features' ids, as if each feature's were spread evenly over the samples. */
static bool interleave(const struct as_ids *features, size_t count, int64_t samples,
                       struct as_ids *merged, struct as_error *err)
{
    int64_t total = 0;
    for (size_t f = 0; f < count; f++)
        total += features[f].count;
    if (!as_ids_allocate(merged, 1, total, err))
        return false;
    const int64_t rounds = AS_MIN(samples, total);
    uint32_t *next = merged->ids;
    for (int64_t round = 0; round < rounds; round++)
        for (const struct as_ids *f = features; f < features + count; f++)
            for (int64_t i = f->count * round / rounds; i < f->count * (round + 1) / rounds; i++)
                *next++ = f->ids[i];
    return true;
}

/* Reads about `wanted` of the table's first lookups, over the same training steps for all of its
 * features. There are none unless the trace has every feature. */
static bool read_lookups(struct as_id_shares *s, const struct as_table *table, double wanted,
                         struct as_ids *lookups, struct as_error *err)
{
    const int64_t trace_samples = as_id_shares_trace_samples(s);
    double samples = wanted / as_table_pooling_factor(table); /* of the task's batch */
    bool is_traced = trace_samples > 0;
    struct as_ids *features;
    for (const struct as_feature *f = table->features; f < table->features + table->nfeatures; f++)
        if (f->pooling_factor > 0) {
            samples = fmin(samples, traced_samples(f, trace_samples) / as_feature_bags(f));
            is_traced &= f->id >= 0;
        }
    if (!AS_NEW(features, table->nfeatures, err))
        return false;
    for (size_t i = 0; is_traced && i < table->nfeatures; i++) {
        const struct as_feature *f = &table->features[i];
        is_traced = f->pooling_factor == 0 ||
                    as_id_shares_read(s, f, table->rows, llround(samples * as_feature_bags(f)),
                                      (int64_t)(4 * wanted), &features[i]);
    }
    bool ok = true;
    if (is_traced && table->nfeatures == 1) {
        *lookups = *features;
        *features = (struct as_ids){0};
    } else if (is_traced) {
        ok = interleave(features, table->nfeatures, AS_MAX(llround(samples), 1), lookups, err);
    }
    for (size_t i = 0; i < table->nfeatures; i++)
        as_ids_free(&features[i]);
    free(features);
    return ok;
}

/* Returns false if the feature has no bins. */
static bool count_bins(const struct as_feature *feature, int64_t rows, struct as_reuse *reuse)
{
    const int64_t lookups = llround(feature->pooling_factor * (double)feature->bins_batch_size);
    if (lookups == 0 || as_bins_total(feature->bins) == 0)
        return false;
    *reuse = as_reuse_fit(feature->bins, rows, lookups);
    return true;
}

/* The windows are those of the whole table, of whose lookups the feature has this share. */
static void feature_curve(const struct as_feature *feature, int64_t rows, double share,
                          struct as_miss_curve *curve)
{
    struct as_rate_classes classes = {.count = 1, .items = {{.rows = (double)rows, .rate = 1}}};
    struct as_row_counts counts = {0};
    double lookups = 0;
    if (count_bins(feature, rows, &counts.reuse))
        as_fit_rates(&counts, (double)rows, &classes);
    for (size_t c = 0; c < classes.count; c++)
        lookups += classes.items[c].rows * classes.items[c].rate;
    as_che_curve(&classes, lookups / share, (double)rows, curve);
}

/* Bins do not say whether features read the same rows. They are assumed to choose their hot rows
 * independently, which gives more misses. */
static void curve_from_bins(const struct as_table *table, struct as_miss_curve *curve)
{
    curve->count = AS_CURVE_DOUBLINGS;
    for (size_t i = 0; i < curve->count; i++)
        curve->points[i] = (struct as_miss_rate_point){0};
    for (const struct as_feature *f = table->features; f < table->features + table->nfeatures;
         f++) {
        const double lookups = f->pooling_factor * as_feature_bags(f);
        struct as_miss_curve own;
        if (lookups == 0)
            continue;
        feature_curve(f, table->rows, lookups / as_table_pooling_factor(table), &own);
        for (size_t i = 0; i < curve->count; i++) {
            struct as_miss_rate_point *all = &curve->points[i];
            const double touched = fmin(own.points[i].load_factor, 1);
            all->miss_rate =
                all->miss_rate * (1 - touched) + own.points[i].miss_rate * (1 - all->load_factor);
            all->load_factor += touched * (1 - all->load_factor);
        }
    }
}

static bool predict_curve(struct as_id_shares *s, const struct as_table *table,
                          struct as_miss_curve *curve, struct as_error *err)
{
    const size_t per_table = TASK_FOLLOWED / s->task->ntables;
    const uint32_t followed = (uint32_t)AS_MIN(AS_MAX(per_table, MIN_FOLLOWED), MAX_FOLLOWED);
    struct as_ids lookups = {0};
    struct as_reuse bins;
    bool ok = read_lookups(s, table, READ_PER_FOLLOWED * followed, &lookups, err);
    if (ok && lookups.count > 0) {
        const bool has_bins =
            table->nfeatures == 1 && count_bins(table->features, table->rows, &bins);
        ok = as_trace_miss_curve(&lookups, table->rows, followed, has_bins ? &bins : NULL, curve,
                                 err);
    } else if (ok) {
        curve_from_bins(table, curve);
    }
    as_ids_free(&lookups);
    return ok;
}

bool as_table_miss_rates(struct as_id_shares *shares, size_t t, struct as_miss_rate_point *points,
                         size_t count, struct as_error *err)
{
    const struct as_table *table = &shares->task->tables[t];
    const struct as_miss_rate_point *known = table->constraints.miss_rates;
    size_t nknown = table->constraints.nmiss_rates;
    struct as_miss_curve curve;
    if (nknown == 0 && table->rows > 0 && as_table_pooling_factor(table) > 0) {
        if (!predict_curve(shares, table, &curve, err))
            return false;
        known = curve.points;
        nknown = curve.count;
    }
    for (size_t i = 0; i < count; i++)
        points[i].miss_rate = as_miss_rate_at(known, nknown, points[i].load_factor);
    return true;
}
