/* The protocols estimate each plan's step, as they do a lone load's latency. A part of the step is
 * then the share that it took of the faster half of the runs, so that the parts still add up. */
#include "sharding/measure/distributed_timing.h"

#include "core/random.h"
#include "sharding/measure/drift_fit.h"
#include "sharding/plan/latency.h"

#include <math.h>

struct runs {
    size_t count, ranks;
    struct as_timing *steps;   /* as the slowest rank saw them */
    double (*parts)[AS_STEP_PARTS]; /* [run][rank] */
};

static bool take_turns(struct as_distributed_step *drills, size_t count, struct runs *runs, uint32_t *order,
                       struct as_error *err)
{
    const struct as_harness *rig = drills->rig;
    const bool interleaved = rig->protocol == AS_PROTOCOL_INTERLEAVED;
    const size_t warmups = interleaved ? 1 : (size_t)rig->warmups,
                 each = warmups + (size_t)rig->rounds;
    struct as_random random = as_random_stream(0, "turns");
    for (size_t i = 0; i < count; i++)
        order[i] = (uint32_t)i;

    for (size_t turn = 0; turn < count * each; turn++) {
        if (interleaved && turn % count == 0)
            as_random_pick(&random, order, count, count);
        const uint32_t drill = order[interleaved ? turn % count : turn / each];
        const size_t run = interleaved ? turn / count : turn % each;
        double mine[AS_STEP_PARTS], (*all)[AS_STEP_PARTS] = runs->parts + runs->count * runs->ranks;
        if (!as_distributed_step_time(&drills[drill], run == 0, mine, err))
            return false;
        as_progress(rig->observer, "measuring", (double)(turn + 1) / (double)(count * each));
        if (run < warmups)
            continue;
        if (!as_comm_collect(rig->comm, mine, all, sizeof mine, err))
            return false;
        struct as_timing *step = &runs->steps[runs->count++];
        *step = (struct as_timing){drill, 1e-6};
        for (size_t r = 0; r < runs->ranks; r++)
            step->ms = fmax(step->ms, all[r][AS_STEP_PART_TOTAL]);
    }
    return true;
}

static bool is_in_faster_half(const struct runs *runs, const struct as_timing *step)
{
    int faster = 0;
    for (const struct as_timing *other = runs->steps; other < runs->steps + runs->count; other++)
        faster += other->load == step->load ? AS_ORDER(step->ms, other->ms) : 0;
    return faster <= 0;
}

static void break_down(const struct runs *runs, uint32_t drill, double step_ms,
                       struct as_distributed_timing *result)
{
    for (size_t r = 0; r < runs->ranks; r++) {
        double sums[AS_STEP_PARTS] = {0}, fastest = INFINITY;
        for (size_t i = 0; i < runs->count; i++) {
            const struct as_timing *step = &runs->steps[i];
            const double *parts = runs->parts[i * runs->ranks + r];
            if (step->load != drill)
                continue;
            fastest = fmin(fastest, parts[AS_STEP_PART_COMPUTE]);
            if (!is_in_faster_half(runs, step))
                continue;
            for (int part = 0; part < AS_STEP_PARTS; part++)
                sums[part] += parts[part];
            /* Ranks leave a barrier at different times, above all when they share cores. */
            sums[AS_STEP_PART_WAIT] += step->ms - parts[AS_STEP_PART_TOTAL];
            sums[AS_STEP_PART_TOTAL] += step->ms - parts[AS_STEP_PART_TOTAL];
        }
        for (int part = 0; part < AS_STEP_PARTS; part++)
            result->ms[r][part] = as_round_ms(step_ms * sums[part] / sums[AS_STEP_PART_TOTAL]);
        if (result->fastest_ms)
            result->fastest_ms[r] = as_round_ms(fastest);
    }
}

bool as_distributed_steps_time(struct as_distributed_step *drills, size_t count, struct as_distributed_timing *results,
                    struct as_error *err)
{
    const struct as_harness *rig = drills->rig;
    const bool interleaved = rig->protocol == AS_PROTOCOL_INTERLEAVED;
    as_estimator *estimate = interleaved ? as_drift_fit_latencies : as_trimmed_mean_latencies;
    const size_t most = count * (size_t)rig->rounds;
    struct runs runs = {.ranks = (size_t)as_comm_place(rig->comm)->ranks};
    struct as_pool pool = {0};
    uint32_t *order;
    double *steps_ms, *noise;
    const bool ok =
        AS_POOL_NEW(&pool, runs.steps, most, err) &&
        AS_POOL_NEW(&pool, runs.parts, most * runs.ranks, err) &&
        AS_POOL_NEW(&pool, order, count, err) && AS_POOL_NEW(&pool, steps_ms, count, err) &&
        AS_POOL_NEW(&pool, noise, count, err) && take_turns(drills, count, &runs, order, err) &&
        estimate(runs.steps, runs.count, count, steps_ms, err) &&
        as_split_half_noise(estimate, runs.steps, runs.count, interleaved ? count : 1, count, noise,
                          err);
    for (uint32_t i = 0; ok && i < count; i++) {
        break_down(&runs, i, steps_ms[i], &results[i]);
        results[i].noise = noise[i];
    }
    as_pool_clear(&pool);
    return ok;
}

static void conclude(struct as_plan_measurement *trial, const struct as_distributed_timing *result)
{
    trial->step_ms = result->ms[0][AS_STEP_PART_TOTAL];
    trial->noise = result->noise;
    for (int r = 0; r < trial->plan->ndevices; r++) {
        trial->latencies_ms[r] = result->ms[r][AS_STEP_PART_COMPUTE];
        trial->wait_ms[r] = result->ms[r][AS_STEP_PART_WAIT];
        trial->comm_ms[r] =
            as_round_ms(fmax(trial->step_ms - trial->latencies_ms[r] - trial->wait_ms[r], 0));
    }
}

bool as_harness_time_distributed(struct as_harness *rig, struct as_index_cache *feed, struct as_plan_measurement *trials,
                       size_t count, struct as_error *err)
{
    const struct as_place *place = as_comm_place(rig->comm);
    struct as_pool pool = {0};
    struct as_local_batch home;
    struct as_error why;
    struct as_region_sizes most = {0};
    struct as_distributed_step *drills;
    struct as_distributed_timing *results;
    size_t ready = 0;
    const bool has_ids = as_comm_agree(rig->comm, as_local_batch_create(&home, feed, place, &why), &why) &&
                         as_comm_check_alike(rig->comm, home.fingerprint, "ids", &why);
    bool ok = AS_POOL_NEW(&pool, drills, count, err) && AS_POOL_NEW(&pool, results, count, err);

    for (struct as_plan_measurement *trial = trials; ok && trial < trials + count; trial++) {
        struct as_distributed_step *drill = &drills[ready];
        trial->failed =
            !has_ids ||
            !as_comm_agree(rig->comm, as_distributed_step_create(drill, rig, trial->plan, feed, &home, &why),
                           &why) ||
            !as_distributed_step_reserve(drill, &most, &why);
        if (trial->failed) {
            trial->error = why;
            as_distributed_step_free(drill);
        } else {
            results[ready].fastest_ms = trial->fastest_ms;
            ok = AS_POOL_NEW(&pool, results[ready].ms, place->ranks, err);
            ready++;
        }
    }
    ok = ok && (ready == 0 || as_distributed_steps_time(drills, ready, results, err));
    for (size_t i = 0, next = 0; ok && i < count; i++)
        if (!trials[i].failed)
            conclude(&trials[i], &results[next++]);

    while (ready > 0)
        as_distributed_step_free(&drills[--ready]);
    as_local_batch_free(&home);
    as_pool_clear(&pool);
    return ok;
}
