/* Timing one group of plans on the rig. */
#include "sharding/measure/harness.h"

#include "core/random.h"
#include "sharding/measure/drift_fit.h"
#include "sharding/plan/latency.h"

#include <math.h>
#include <stdlib.h>

/* A load that has work to do. Turn i is taken in arena i modulo their number. */
struct turn {
    struct as_device_workload load;
    struct as_plan_measurement *trial;
    int device;
    void *handle; /* a guest's */
    double latency_ms, fastest_ms, noise;
    bool failed;
    struct as_error error;
};

struct group {
    struct as_harness *rig;
    struct turn *turns;
    size_t nturns;
    struct as_pool pool;
};

static int by_device(const void *left, const void *right)
{
    const struct as_shard *a = *(const struct as_shard *const *)left;
    const struct as_shard *b = *(const struct as_shard *const *)right;
    return a->device != b->device ? AS_ORDER(a->device, b->device) : AS_ORDER(a, b);
}

static bool add_turns(struct group *g, struct as_index_cache *feed, struct as_plan_measurement *trial,
                      struct as_error *err)
{
    const struct as_plan *plan = trial->plan;
    const struct as_shard **shards;
    if (!AS_POOL_NEW(&g->pool, shards, plan->nshards, err))
        return false;
    for (size_t i = 0; i < plan->nshards; i++)
        shards[i] = &plan->shards[i];
    qsort(shards, plan->nshards, sizeof(struct as_shard *), by_device);

    for (size_t first = 0, end = 0; first < plan->nshards; first = end) {
        const struct as_device_arena *arena = &g->rig->arenas[g->nturns % (size_t)g->rig->narenas];
        struct turn *turn = &g->turns[g->nturns++];
        *turn =
            (struct turn){.trial = trial, .device = shards[first]->device, .fastest_ms = INFINITY};
        while (end < plan->nshards && shards[end]->device == turn->device)
            end++;
        if (!as_device_workload_create(&turn->load, plan, shards + first, end - first, feed, arena, err))
            return as_fail_at(err, "device %d", turn->device);
        if (as_device_workload_is_empty(&turn->load))
            as_device_workload_free(&g->turns[--g->nturns].load);
    }
    return true;
}

/* One arena's part of a group. Its load i is turns[i * stride]. */
struct share {
    const struct as_harness *rig;
    struct as_device_arena *arena;
    struct turn *turns;
    size_t nloads, stride;
    uint32_t *order;
    struct as_timing *timings;
    size_t ntimings;
    double *latencies, *noise;
};

/* Growing once is cheaper than growing load by load. If all needs cannot be met at once, each load
 * makes room for itself in its turn. */
static bool reserve_for_all(const struct share *s, struct as_error *err)
{
    struct as_region_sizes most = {0};
    for (size_t i = 0; i < s->nloads; i++)
        for (int z = 0; z < AS_REGIONS; z++)
            most.bytes[z] = AS_MAX(most.bytes[z], s->turns[i * s->stride].load.need.bytes[z]);
    return as_device_arena_reserve(s->arena, most, err) || err->code == AS_TOO_LARGE;
}

static bool time_once(const struct share *s, struct turn *turn, double *ms)
{
    const struct as_external_kernels *guest = s->rig->guest;
    struct as_backend *backend = s->arena->backend;
    return guest ? guest->prepare(guest->context, &turn->load, &turn->handle, &turn->error) &&
                       backend->ops->flush_cache(backend, &turn->error) &&
                       guest->run(guest->context, turn->handle, ms, &turn->error)
                 : as_device_workload_time(&turn->load, s->arena, ms, &turn->error);
}

static void take_turns(struct share *s, const struct as_observer *observer)
{
    const size_t warmups = (size_t)s->rig->warmups, runs = warmups + (size_t)s->rig->rounds;
    const bool interleaved = s->rig->protocol == AS_PROTOCOL_INTERLEAVED;
    struct as_random random = as_random_stream(0, "turns");
    for (size_t i = 0; i < s->nloads; i++)
        s->order[i] = (uint32_t)i;

    double unused; /* a GPU loads its kernels when they are first launched */
    if (interleaved)
        s->turns->failed = !time_once(s, s->turns, &unused);

    for (size_t step = 0; step < s->nloads * runs; step++) {
        if (interleaved && step % s->nloads == 0)
            as_random_pick(&random, s->order, s->nloads, s->nloads);
        uint32_t load = s->order[interleaved ? step % s->nloads : step / runs];
        size_t run = interleaved ? step / s->nloads : step % runs;
        struct turn *turn = &s->turns[load * s->stride];
        double ms = 0;
        turn->failed = turn->failed || !time_once(s, turn, &ms);
        if (!turn->failed && run >= warmups) {
            ms = fmax(ms, 1e-6); /* a coarse clock may not have ticked */
            s->timings[s->ntimings++] = (struct as_timing){load, ms};
            turn->fastest_ms = fmin(turn->fastest_ms, ms);
        }
        as_progress(observer, "measuring", (double)(step + 1) / (double)(s->nloads * runs));
    }
}

static void run_share(void *context, size_t job, int member)
{
    const struct group *g = context;
    const struct as_harness *rig = g->rig;
    if (job >= g->nturns)
        return;
    const size_t stride = (size_t)rig->narenas, nloads = AS_CEIL_DIV(g->nturns - job, stride);
    const bool interleaved = rig->protocol == AS_PROTOCOL_INTERLEAVED;
    as_estimator *estimate = interleaved ? as_drift_fit_latencies : as_trimmed_mean_latencies;
    struct share s = {rig, &rig->arenas[job], &g->turns[job], nloads, stride};
    struct as_pool pool = {0};
    struct as_error err;

    bool ok = AS_POOL_NEW(&pool, s.order, nloads, &err) &&
              AS_POOL_NEW(&pool, s.timings, nloads * (size_t)rig->rounds, &err) &&
              AS_POOL_NEW(&pool, s.latencies, nloads, &err) &&
              AS_POOL_NEW(&pool, s.noise, nloads, &err) &&
              (rig->guest || reserve_for_all(&s, &err));
    if (ok) {
        take_turns(&s, member == 0 ? rig->observer : NULL);
        ok = estimate(s.timings, s.ntimings, nloads, s.latencies, &err) &&
             as_split_half_noise(estimate, s.timings, s.ntimings, interleaved ? nloads : 1, nloads,
                               s.noise, &err);
    }
    for (size_t i = 0; i < nloads; i++) {
        struct turn *turn = &s.turns[i * stride];
        turn->failed |= !ok;
        if (ok) {
            turn->latency_ms = s.latencies[i];
            turn->noise = s.noise[i];
        } else {
            turn->error = err;
        }
    }
    as_pool_clear(&pool);
}

/* Takes one plan's turns, and returns where they end. */
static const struct turn *conclude(const struct turn *first, const struct turn *end)
{
    struct as_plan_measurement *trial = first->trial;
    const struct turn *turn = first;
    for (; turn < end && turn->trial == trial; turn++) {
        if (turn->failed && !trial->failed) {
            trial->failed = true;
            trial->error = turn->error;
            as_error_prefix(&trial->error, "device %d", turn->device);
        }
        trial->latencies_ms[turn->device] = as_round_ms(turn->latency_ms);
        trial->fastest_ms[turn->device] = as_round_ms(turn->fastest_ms);
        trial->noise += turn->noise;
    }
    trial->noise /= (double)(turn - first);
    return turn;
}

bool as_harness_time(struct as_harness *rig, struct as_index_cache *feed, struct as_plan_measurement *trials, size_t count,
                 struct as_error *err)
{
    struct group g = {rig};
    size_t most = 0;
    for (size_t i = 0; i < count; i++)
        most += AS_MIN((size_t)trials[i].plan->ndevices, trials[i].plan->nshards);
    bool ok = AS_POOL_NEW(&g.pool, g.turns, most, err);

    for (struct as_plan_measurement *trial = trials; ok && trial < trials + count; trial++) {
        size_t before = g.nturns;
        trial->noise = 0;
        for (int d = 0; d < trial->plan->ndevices; d++)
            trial->latencies_ms[d] = trial->fastest_ms[d] = 0;
        trial->failed = !add_turns(&g, feed, trial, &trial->error);
        while (trial->failed && g.nturns > before)
            as_device_workload_free(&g.turns[--g.nturns].load);
    }
    if (ok) {
        as_team_each(rig->team, run_share, &g);
        for (const struct turn *turn = g.turns; turn < g.turns + g.nturns;)
            turn = conclude(turn, g.turns + g.nturns);
    }
    for (size_t i = 0; i < g.nturns; i++) {
        if (g.turns[i].handle)
            rig->guest->release(rig->guest->context, g.turns[i].handle);
        as_device_workload_free(&g.turns[i].load);
    }
    as_pool_clear(&g.pool);
    return ok;
}
