/* Reads a curve off the stack distances, and continues it with Che's approximation. */
#include "sharding/cost/trace_curve.h"

#include "sharding/cost/stack_distances.h"

#include <math.h>

/* A cache is measured if a quarter of the lookups, and this many, come after it has filled. */
enum { MIN_WARM_LOOKUPS = 128 };
/* A sample of the rows measures only the caches that hold this many of them. */
enum { MIN_SAMPLED_ROWS = 256 };
/* Measured sizes differ by this part of themselves, so that 2^32 rows take under 450 points. */
enum { SIZE_STEP = 20 };

/* Measures the caches from `least` sampled rows up, each from when it is full, and replaces that
 * part of the curve. Returns the standard error of the last. */
static double measure(const struct as_stack_distances *d, uint32_t least, double rows,
                      struct as_miss_curve *curve)
{
    const double latest = d->lookups - fmax(d->lookups / 4.0, MIN_WARM_LOOKUPS);
    uint32_t most = d->distinct;
    double error = 1;
    while (most > 0 && d->first_lookups[most - 1] >= latest)
        most--;
    for (uint32_t size = least; size <= most;
         size += 1 + AS_MIN(size / SIZE_STEP, (most - size) / 2)) {
        const double warm = d->lookups - 1 - d->first_lookups[size - 1];
        const double load_factor = size / d->sampling_rate / rows;
        const double misses = d->distinct - size + d->deeper_than[size];
        while (curve->count > 0 && curve->points[curve->count - 1].load_factor >= load_factor)
            curve->count--;
        curve->points[curve->count++] = (struct as_miss_rate_point){
            .load_factor = load_factor, .miss_rate = fmin(misses / d->sampling_rate / warm, 1)};
        error = sqrt(misses + 1) / d->sampling_rate / warm;
    }
    return error;
}

/* The length of the range that the ids come from. It is infinite if the second half of them leaves
 * the range of the first, as in a scan or a growing vocabulary. */
static double steady_range(const struct as_ids *lookups)
{
    const uint32_t half = lookups->count / 2, *ids = lookups->ids;
    uint32_t low = UINT32_MAX, high = 0, outside = 0;
    for (uint32_t i = 0; i < half; i++) {
        low = AS_MIN(low, ids[i]);
        high = AS_MAX(high, ids[i]);
    }
    for (uint32_t i = half; i < lookups->count; i++)
        outside += ids[i] - low > high - low;
    const bool is_steady = half >= MIN_WARM_LOOKUPS && outside <= 8 + half / 1000;
    return is_steady ? (high - low + 1.0) * (1 + 2.0 / half) : INFINITY;
}

/* The evidence in counts is their repeated rows, which grow with the square of the lookups. */
static void fit(const struct as_stack_distances *d, const struct as_reuse *bins, double rows,
                double range, struct as_miss_curve *curve)
{
    const double binned = bins ? as_reuse_lookups(bins) : 0;
    const bool uses_bins =
        bins && !d->has_bursts && binned > 1.2 * d->lookups * sqrt(d->sampling_rate);
    const struct as_row_counts counts =
        uses_bins ? (struct as_row_counts){.reuse = *bins} : d->visits;
    const double rate = uses_bins ? 1 : d->sampling_rate;
    const double used = range * rate >= as_least_rows(&counts) ? fmin(range, rows) : rows;
    struct as_rate_classes classes;
    as_fit_rates(&counts, used * rate, &classes);
    as_che_curve(&classes, uses_bins ? binned : d->lookups * rate, rows * rate, curve);
}

/* Continues a measured curve along a fitted one. Misses that the fit does not explain are assumed
 * to go on at every size, and under drift all of them are. */
static void extend(struct as_miss_curve *curve, double error, const struct as_miss_curve *fitted,
                   bool has_drift)
{
    const struct as_miss_rate_point last = curve->count > 0
                                               ? curve->points[curve->count - 1]
                                               : (struct as_miss_rate_point){.miss_rate = 1};
    const double gap =
        last.miss_rate - as_miss_rate_at(fitted->points, fitted->count, last.load_factor);
    const double unexplained = has_drift ? 1 : gap > 3 * error ? gap : 0;
    double reached = last.load_factor;
    for (size_t i = 0; i <= fitted->count; i++) {
        const struct as_miss_rate_point point =
            i < fitted->count ? fitted->points[i] : (struct as_miss_rate_point){.load_factor = 1};
        if (point.load_factor > reached)
            curve->points[curve->count++] = (struct as_miss_rate_point){
                .load_factor = point.load_factor,
                .miss_rate = fmin(point.miss_rate + unexplained, last.miss_rate)};
        reached = fmax(reached, point.load_factor);
    }
}

/* The small caches are measured on all rows of the first lookups, and the others on the sample. */
bool as_trace_miss_curve(const struct as_ids *lookups, int64_t rows, uint32_t max_followed,
                         const struct as_reuse *bins, struct as_miss_curve *curve,
                         struct as_error *err)
{
    struct as_stack_distances first = {.lookups = AS_MIN(lookups->count, max_followed),
                                       .sampling_rate = 1};
    struct as_stack_distances sample = {.lookups = lookups->count,
                                        .sampling_rate = (double)max_followed / lookups->count};
    bool ok =
        sample.sampling_rate >= 1 || as_stack_distances_count(&sample, lookups->ids, rows, err);
    const bool uses_sample = sample.distinct >= 2 * MIN_SAMPLED_ROWS;
    first.lookups /= uses_sample ? 2 : 1;
    curve->count = 0;
    if ((ok = ok && as_stack_distances_count(&first, lookups->ids, rows, err))) {
        const struct as_stack_distances *longest = uses_sample ? &sample : &first;
        struct as_miss_curve fitted;
        double error = measure(&first, 1, (double)rows, curve);
        if (uses_sample)
            error = measure(&sample, MIN_SAMPLED_ROWS, (double)rows, curve);
        fit(longest, bins, (double)rows, steady_range(lookups), &fitted);
        extend(curve, error, &fitted, longest->has_drift);
    }
    as_mem_arena_clear(&first.arena);
    as_mem_arena_clear(&sample.arena);
    return ok;
}
