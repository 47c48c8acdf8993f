/* Computes the statistics of a training run. */
#include "report/train/stats.h"

#include <math.h>

struct weighted_mean {
    double sum, weight;
};

static void add_weighted(struct weighted_mean *mean, double value, double weight)
{
    if (!isnan(value) && !isnan(weight)) {
        mean->sum += value * weight;
        mean->weight += weight;
    }
}

static double mean_of(struct weighted_mean mean)
{
    return mean.weight > 0 ? mean.sum / mean.weight : NAN;
}

double as_run_mean(const struct as_run *run, enum as_run_metric metric, size_t begin, size_t end)
{
    struct weighted_mean mean = {0};
    for (size_t i = begin; i < end; i++)
        add_weighted(&mean, run->entries[i].metrics[metric], run->entries[i].speed.iterations);
    return mean_of(mean);
}

double as_run_latest(const struct as_run *run, enum as_run_metric metric, size_t begin, size_t end)
{
    while (end-- > begin)
        if (!isnan(run->entries[end].metrics[metric]))
            return run->entries[end].metrics[metric];
    return NAN;
}

double as_run_final(const struct as_run *run, enum as_run_metric metric)
{
    if (run->end.ending != AS_NOT_ENDED)
        return run->end.last.metrics[metric];
    size_t trained = run->count;
    while (trained > 0 && !run->entries[trained - 1].has_train)
        trained--;
    const bool has_diverged = trained > 0 && run->entries[trained - 1].has_diverged;
    return as_run_latest(run, metric, has_diverged ? trained - 1 : 0, run->count);
}

double as_run_best(const struct as_run *run, enum as_run_metric metric)
{
    double best = run->end.ending != AS_NOT_ENDED
                      ? fmax(run->end.best[metric], run->end.last.metrics[metric])
                      : NAN;
    for (size_t i = 0; i < run->count; i++)
        best = fmax(best, run->entries[i].metrics[metric]);
    return best;
}

double as_run_volume(const struct as_run *run)
{
    if (run->end.ending != AS_NOT_ENDED && !isnan(run->end.relative_volume))
        return run->end.relative_volume;
    return run->compression_log.has_volume ? run->compression_log.volume
           : run->setup.is_dense           ? 1
                                           : NAN;
}

int64_t as_run_last_iteration(const struct as_run *run)
{
    if (run->end.ending != AS_NOT_ENDED)
        return run->end.last.iteration;
    const int64_t known =
        AS_MAX(run->setup.iteration, run->checkpoint.path ? run->checkpoint.iteration : 0);
    return run->count > 0 ? AS_MAX(known, run->entries[run->count - 1].iteration) : known;
}

enum as_timing_kind as_run_timing(const struct as_run *run)
{
    for (size_t i = run->count; i-- > 0 && run->entries[i].iteration > run->timed_from;)
        if (run->entries[i].speed.timing != AS_UNTIMED)
            return run->entries[i].speed.timing;
    return run->end.ending != AS_NOT_ENDED ? run->end.last.speed.timing : AS_UNTIMED;
}

struct as_iteration_times as_run_iteration_times(const struct as_run *run, size_t begin, size_t end)
{
    const enum as_timing_kind timing = as_run_timing(run);
    struct weighted_mean ms = {0}, throughput = {0}, phases[AS_MAX_INTERNED_NAMES] = {0};
    double phased_iterations = 0;
    for (size_t i = begin; i < end; i++) {
        const struct as_run_speed *speed = &run->entries[i].speed;
        bool has_phases = false;
        if (speed->timing != timing || run->entries[i].iteration <= run->timed_from)
            continue;
        add_weighted(&ms, speed->ms, speed->iterations);
        add_weighted(&throughput, speed->samples_per_second, speed->ms * speed->iterations);
        for (size_t name_id = 0; name_id < speed->phases_ms.count; name_id++) {
            add_weighted(&phases[name_id], speed->phases_ms.values[name_id], speed->iterations);
            has_phases |= !isnan(speed->phases_ms.values[name_id]);
        }
        phased_iterations += has_phases ? speed->iterations : 0;
    }

    /* A phase that only some entries name counts as zero in the others. */
    struct as_iteration_times times = {.ms = mean_of(ms),
                                       .samples_per_second = mean_of(throughput),
                                       .has_phases = phased_iterations > 0};
    double unassigned = times.ms;
    for (size_t name_id = 0; name_id < AS_MAX_INTERNED_NAMES; name_id++) {
        times.phases_ms[name_id] =
            phases[name_id].weight > 0 ? phases[name_id].sum / phased_iterations : NAN;
        unassigned -= fmax(times.phases_ms[name_id], 0);
    }
    times.other_ms = unassigned > times.ms / 100 ? unassigned : 0;
    return times;
}

double as_run_throughput(const struct as_run *run, const struct as_iteration_times *times)
{
    const bool has_own =
        run->end.ending != AS_NOT_ENDED && run->end.last.speed.timing == as_run_timing(run);
    return isnan(times->samples_per_second) && has_own ? run->end.last.speed.samples_per_second
                                                       : times->samples_per_second;
}
