#include "report/train/stats.h"

#include <math.h>

struct mean {
    double sum, weight;
};

static void weigh(struct mean *mean, double value, double weight)
{
    if (!isnan(value) && !isnan(weight)) {
        mean->sum += value * weight;
        mean->weight += weight;
    }
}

static double mean_of(struct mean mean)
{
    return mean.weight > 0 ? mean.sum / mean.weight : NAN;
}

double as_run_mean(const struct as_run *run, enum as_run_metric score, size_t begin, size_t end)
{
    struct mean mean = {0};
    for (size_t i = begin; i < end; i++)
        weigh(&mean, run->moments[i].scores[score], run->moments[i].pace.iterations);
    return mean_of(mean);
}

double as_run_latest(const struct as_run *run, enum as_run_metric score, size_t begin, size_t end)
{
    while (end-- > begin)
        if (!isnan(run->moments[end].scores[score]))
            return run->moments[end].scores[score];
    return NAN;
}

double as_run_final(const struct as_run *run, enum as_run_metric score)
{
    if (run->end.ending != AS_NOT_ENDED)
        return run->end.last.scores[score];
    size_t trained = run->count;
    while (trained > 0 && !run->moments[trained - 1].has_train)
        trained--;
    const bool has_diverged = trained > 0 && run->moments[trained - 1].has_diverged;
    return as_run_latest(run, score, has_diverged ? trained - 1 : 0, run->count);
}

double as_run_best(const struct as_run *run, enum as_run_metric metric)
{
    double best = run->end.ending != AS_NOT_ENDED
                      ? fmax(run->end.best[metric], run->end.last.scores[metric])
                      : NAN;
    for (size_t i = 0; i < run->count; i++)
        best = fmax(best, run->moments[i].scores[metric]);
    return best;
}

double as_run_volume(const struct as_run *run)
{
    if (run->end.ending != AS_NOT_ENDED && !isnan(run->end.relative_volume))
        return run->end.relative_volume;
    return run->coding.has_volume ? run->coding.volume : run->setup.is_dense ? 1 : NAN;
}

int64_t as_run_last_iteration(const struct as_run *run)
{
    if (run->end.ending != AS_NOT_ENDED)
        return run->end.last.iteration;
    const int64_t known = AS_MAX(run->setup.iteration, run->saved.path ? run->saved.iteration : 0);
    return run->count > 0 ? AS_MAX(known, run->moments[run->count - 1].iteration) : known;
}

enum as_run_timing as_run_timing(const struct as_run *run)
{
    for (size_t i = run->count; i-- > 0 && run->moments[i].iteration > run->timed_from;)
        if (run->moments[i].pace.timing != AS_UNTIMED)
            return run->moments[i].pace.timing;
    return run->end.ending != AS_NOT_ENDED ? run->end.last.pace.timing : AS_UNTIMED;
}

struct as_iteration_times as_run_iteration_times(const struct as_run *run, size_t begin, size_t end)
{
    const enum as_run_timing timing = as_run_timing(run);
    struct mean ms = {0}, rate = {0}, phases[AS_MAX_INTERNED_NAMES] = {0};
    double phased_iterations = 0;
    for (size_t i = begin; i < end; i++) {
        const struct as_run_speed *pace = &run->moments[i].pace;
        bool has_phases = false;
        if (pace->timing != timing || run->moments[i].iteration <= run->timed_from)
            continue;
        weigh(&ms, pace->ms, pace->iterations);
        weigh(&rate, pace->samples_per_second, pace->ms * pace->iterations);
        for (size_t term = 0; term < pace->phases_ms.count; term++) {
            weigh(&phases[term], pace->phases_ms.values[term], pace->iterations);
            has_phases |= !isnan(pace->phases_ms.values[term]);
        }
        phased_iterations += has_phases ? pace->iterations : 0;
    }

    /* A phase that only some reports name took no time in the others. */
    struct as_iteration_times whole = {mean_of(ms), mean_of(rate), .has_phases = phased_iterations > 0};
    double left = whole.ms;
    for (size_t term = 0; term < AS_MAX_INTERNED_NAMES; term++) {
        whole.phases_ms[term] =
            phases[term].weight > 0 ? phases[term].sum / phased_iterations : NAN;
        left -= fmax(whole.phases_ms[term], 0);
    }
    whole.other_ms = left > whole.ms / 100 ? left : 0;
    return whole;
}

double as_run_throughput(const struct as_run *run, const struct as_iteration_times *whole)
{
    const bool has_own =
        run->end.ending != AS_NOT_ENDED && run->end.last.pace.timing == as_run_timing(run);
    return isnan(whole->samples_per_second) && has_own ? run->end.last.pace.samples_per_second
                                                       : whole->samples_per_second;
}
