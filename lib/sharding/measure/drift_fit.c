/* The trimmed mean, the drift fit and the split-half noise estimate. */
#include "sharding/measure/drift_fit.h"

#include "core/alloc.h"
#include "core/sort.h"

#include <math.h>
#include <stdlib.h>

static int by_load_and_time(const void *left, const void *right)
{
    const struct as_timing *a = left, *b = right;
    return a->load != b->load ? AS_COMPARE(a->load, b->load) : AS_COMPARE(a->ms, b->ms);
}

bool as_trimmed_mean_latencies(const struct as_timing *timings, size_t count, size_t nloads,
                               double *latencies_ms, struct as_error *err)
{
    struct as_timing *sorted;
    if (!AS_NEW(sorted, count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        sorted[i] = timings[i];
    qsort(sorted, count, sizeof *sorted, by_load_and_time);
    for (size_t load = 0, end = 0; load < nloads; load++) {
        size_t first = end;
        while (end < count && sorted[end].load == load)
            end++;
        size_t trimmed = (end - first) / 5, kept = end - first - 2 * trimmed;
        latencies_ms[load] = 0;
        for (size_t i = 0; i < kept; i++)
            latencies_ms[load] += sorted[first + trimmed + i].ms / (double)kept;
    }
    free(sorted);
    return true;
}

/* Sorts the values in place. There must be at least one. */
static double quantile(double *values, size_t count, double fraction)
{
    as_sort_reals(values, count);
    return values[(size_t)(fraction * (double)count)];
}

/* The state of the fit. Drift is the residual, log(time) - log(latency of the load). */
struct drift_fit {
    const struct as_timing *timings;
    size_t count, nloads;
    double *latencies;
    double *drift, *scratch;          /* for each timing */
    double *weighted_steps, *weights; /* for each load */
};

static void compute_drift(const struct drift_fit *fit)
{
    for (size_t i = 0; i < fit->count; i++)
        fit->drift[i] = log(fit->timings[i].ms / fit->latencies[fit->timings[i].load]);
}

/* One damped iteration of reweighted least squares on the differences in drift between nearby
 * runs. The weights are Cauchy's, scaled by the median difference, and fall with the lag. */
static void smooth_drift(const struct drift_fit *fit)
{
    enum { NEIGHBOURS = 4 };
    const double damping = 0.7;
    compute_drift(fit);
    for (size_t i = 1; i < fit->count; i++)
        fit->scratch[i - 1] = fabs(fit->drift[i] - fit->drift[i - 1]);
    const double median_step = quantile(fit->scratch, fit->count - 1, 0.5) + 1e-4;

    for (size_t load = 0; load < fit->nloads; load++)
        fit->weighted_steps[load] = fit->weights[load] = 0;
    for (size_t i = 1; i < fit->count; i++) {
        for (size_t lag = 1; lag <= AS_MIN(i, NEIGHBOURS); lag++) {
            uint32_t later = fit->timings[i].load, earlier = fit->timings[i - lag].load;
            double step = fit->drift[i] - fit->drift[i - lag], z = step / median_step;
            double weight = later == earlier ? 0 : 1 / ((double)lag * (1 + z * z));
            fit->weighted_steps[later] += weight * step;
            fit->weighted_steps[earlier] -= weight * step;
            fit->weights[later] += weight;
            fit->weights[earlier] += weight;
        }
    }
    for (size_t load = 0; load < fit->nloads; load++)
        if (fit->weights[load] > 0)
            fit->latencies[load] *= exp(damping * fit->weighted_steps[load] / fit->weights[load]);
}

bool as_drift_fit_latencies(const struct as_timing *timings, size_t count, size_t nloads,
                            double *latencies_ms, struct as_error *err)
{
    enum { ITERATIONS = 30 };
    struct drift_fit fit = {
        .timings = timings, .count = count, .nloads = nloads, .latencies = latencies_ms};
    struct as_mem_arena arena = {0};
    bool ok = as_trimmed_mean_latencies(timings, count, nloads, latencies_ms, err);
    ok = ok && AS_ARENA_NEW(&arena, fit.drift, count, err) &&
         AS_ARENA_NEW(&arena, fit.scratch, count, err);
    ok = ok && AS_ARENA_NEW(&arena, fit.weighted_steps, nloads, err) &&
         AS_ARENA_NEW(&arena, fit.weights, nloads, err);
    if (ok && count > 1) {
        for (int iteration = 0; iteration < ITERATIONS; iteration++)
            smooth_drift(&fit);
        compute_drift(&fit);
        double best_level = exp(quantile(fit.drift, count, 0.05));
        for (size_t load = 0; load < nloads; load++)
            latencies_ms[load] *= best_level;
    }
    as_mem_arena_clear(&arena);
    return ok;
}

/* Replaces `first` with the noise, and overwrites `second`. */
static void compare_halves(double *first, double *second, size_t nloads)
{
    enum { MIN_LOADS_FOR_SHIFT = 4 };
    for (size_t load = 0; load < nloads; load++)
        first[load] = second[load] =
            first[load] > 0 && second[load] > 0 ? log(first[load] / second[load]) : 0;
    /* A shift common to all loads does not affect comparisons among them, so remove it. */
    double shift = nloads >= MIN_LOADS_FOR_SHIFT ? quantile(second, nloads, 0.5) : 0;
    for (size_t load = 0; load < nloads; load++)
        first[load] = fabs(first[load] - shift) / M_SQRT2; /* half the runs: twice the variance */
}

bool as_split_half_noise(as_latency_estimator *estimate, const struct as_timing *timings,
                         size_t count, size_t span, size_t nloads, double *noise,
                         struct as_error *err)
{
    struct as_mem_arena arena = {0};
    struct as_timing *half;
    double *latencies[2] = {noise};
    bool ok =
        AS_ARENA_NEW(&arena, half, count, err) && AS_ARENA_NEW(&arena, latencies[1], nloads, err);
    for (size_t side = 0; ok && side < 2; side++) {
        size_t taken = 0;
        for (size_t i = 0; i < count; i++)
            if (i / span % 2 == side)
                half[taken++] = timings[i];
        ok = estimate(half, taken, nloads, latencies[side], err);
    }
    if (ok)
        compare_halves(noise, latencies[1], nloads);
    as_mem_arena_clear(&arena);
    return ok;
}
