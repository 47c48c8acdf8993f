/* Times one group of plans, running each device's load on its own. */
#include "sharding/measure/harness.h"

#include "core/random.h"
#include "sharding/measure/drift_fit.h"
#include "sharding/plan/latency.h"

#include <math.h>
#include <stdlib.h>

/* A non-empty load and its results. Load i runs in arena i % narenas. */
struct load_entry {
    struct as_device_workload load;
    struct as_plan_measurement *measurement;
    int device;
    void *handle; /* of the external kernels */
    double latency_ms, fastest_ms, noise;
    bool failed;
    struct as_error error;
};

struct timing_group {
    struct as_harness *harness;
    struct load_entry *entries;
    size_t nentries;
    struct as_mem_arena arena;
};

static int by_device(const void *left, const void *right)
{
    const struct as_shard *a = *(const struct as_shard *const *)left;
    const struct as_shard *b = *(const struct as_shard *const *)right;
    return a->device != b->device ? AS_COMPARE(a->device, b->device) : AS_COMPARE(a, b);
}

static bool add_loads(struct timing_group *g, struct as_index_cache *index_cache,
                      struct as_plan_measurement *measurement, struct as_error *err)
{
    const struct as_plan *plan = measurement->plan;
    const struct as_shard **shards;
    if (!AS_ARENA_NEW(&g->arena, shards, plan->nshards, err))
        return false;
    for (size_t i = 0; i < plan->nshards; i++)
        shards[i] = &plan->shards[i];
    qsort(shards, plan->nshards, sizeof(struct as_shard *), by_device);

    for (size_t first = 0, end = 0; first < plan->nshards; first = end) {
        const struct as_device_arena *device_arena =
            &g->harness->arenas[g->nentries % (size_t)g->harness->narenas];
        struct load_entry *entry = &g->entries[g->nentries++];
        *entry = (struct load_entry){
            .measurement = measurement, .device = shards[first]->device, .fastest_ms = INFINITY};
        while (end < plan->nshards && shards[end]->device == entry->device)
            end++;
        if (!as_device_workload_create(&entry->load, plan, shards + first, end - first, false,
                                       index_cache, device_arena, err))
            return as_fail_at(err, "device %d", entry->device);
        if (as_device_workload_is_empty(&entry->load))
            as_device_workload_free(&g->entries[--g->nentries].load);
    }
    return true;
}

/* The loads of a group that run in one arena. Its load i is entries[i * stride]. */
struct arena_job {
    const struct as_harness *harness;
    struct as_device_arena *device_arena;
    struct load_entry *entries;
    size_t nloads, stride;
    uint32_t *order;
    struct as_timing *timings;
    size_t ntimings;
    double *latencies, *noise;
};

/* Growing the arena once is cheaper than growing it for each load. If the largest sizes do not
 * all fit at once, each load resizes the arena before it runs. */
static bool reserve_for_all(const struct arena_job *s, struct as_error *err)
{
    struct as_region_sizes max_sizes = {0};
    for (size_t i = 0; i < s->nloads; i++)
        for (int r = 0; r < AS_REGIONS; r++)
            max_sizes.bytes[r] =
                AS_MAX(max_sizes.bytes[r], s->entries[i * s->stride].load.sizes.bytes[r]);
    return as_device_arena_reserve(s->device_arena, max_sizes, err) || err->code == AS_TOO_LARGE;
}

static bool time_once(const struct arena_job *s, struct load_entry *entry, double *ms)
{
    const struct as_external_kernels *external = s->harness->external;
    struct as_backend *backend = s->device_arena->backend;
    if (!external)
        return as_device_workload_time(&entry->load, s->device_arena, ms, &entry->error);
    return external->prepare(external->context, &entry->load, &entry->handle, &entry->error) &&
           backend->ops->flush_cache(backend, &entry->error) &&
           external->run(external->context, entry->handle, ms, &entry->error);
}

static void run_rounds(struct arena_job *s, const struct as_observer *observer)
{
    const size_t warmups = (size_t)s->harness->warmups, runs = warmups + (size_t)s->harness->rounds;
    const bool interleaved = s->harness->protocol == AS_PROTOCOL_INTERLEAVED;
    struct as_random random = as_random_stream(0, "turns");
    for (size_t i = 0; i < s->nloads; i++)
        s->order[i] = (uint32_t)i;

    double unused; /* a GPU loads its kernels when they are first launched */
    if (interleaved)
        s->entries->failed = !time_once(s, s->entries, &unused);

    for (size_t step = 0; step < s->nloads * runs; step++) {
        if (interleaved && step % s->nloads == 0)
            as_random_sample(&random, s->order, s->nloads, s->nloads);
        uint32_t load = s->order[interleaved ? step % s->nloads : step / runs];
        size_t run = interleaved ? step / s->nloads : step % runs;
        struct load_entry *entry = &s->entries[load * s->stride];
        double ms = 0;
        entry->failed = entry->failed || !time_once(s, entry, &ms);
        if (!entry->failed && run >= warmups) {
            ms = fmax(ms, 1e-6); /* a coarse clock may not have ticked */
            s->timings[s->ntimings++] = (struct as_timing){.load = load, .ms = ms};
            entry->fastest_ms = fmin(entry->fastest_ms, ms);
        }
        as_progress(observer, "measuring", (double)(step + 1) / (double)(s->nloads * runs));
    }
}

static bool allocate_job(struct arena_job *s, struct as_mem_arena *arena, struct as_error *err)
{
    if (!AS_ARENA_NEW(arena, s->order, s->nloads, err) ||
        !AS_ARENA_NEW(arena, s->timings, s->nloads * (size_t)s->harness->rounds, err))
        return false;
    return AS_ARENA_NEW(arena, s->latencies, s->nloads, err) &&
           AS_ARENA_NEW(arena, s->noise, s->nloads, err);
}

static void run_arena_job(void *context, size_t job, int thread)
{
    const struct timing_group *g = context;
    const struct as_harness *harness = g->harness;
    if (job >= g->nentries)
        return;
    const size_t stride = (size_t)harness->narenas, nloads = AS_CEIL_DIV(g->nentries - job, stride);
    const bool interleaved = harness->protocol == AS_PROTOCOL_INTERLEAVED;
    as_latency_estimator *estimate =
        interleaved ? as_drift_fit_latencies : as_trimmed_mean_latencies;
    struct arena_job s = {.harness = harness,
                          .device_arena = &harness->arenas[job],
                          .entries = &g->entries[job],
                          .nloads = nloads,
                          .stride = stride};
    struct as_mem_arena arena = {0};
    struct as_error err;

    bool ok = allocate_job(&s, &arena, &err) && (harness->external || reserve_for_all(&s, &err));
    if (ok) {
        run_rounds(&s, thread == 0 ? harness->observer : NULL);
        ok = estimate(s.timings, s.ntimings, nloads, s.latencies, &err) &&
             as_split_half_noise(estimate, s.timings, s.ntimings, interleaved ? nloads : 1, nloads,
                                 s.noise, &err);
    }
    for (size_t i = 0; i < nloads; i++) {
        struct load_entry *entry = &s.entries[i * stride];
        entry->failed |= !ok;
        if (ok) {
            entry->latency_ms = s.latencies[i];
            entry->noise = s.noise[i];
        } else {
            entry->error = err;
        }
    }
    as_mem_arena_clear(&arena);
}

/* Copies the results of one plan's loads into its measurement, and returns the entry after them. */
static const struct load_entry *collect_results(const struct load_entry *first,
                                                const struct load_entry *end)
{
    struct as_plan_measurement *measurement = first->measurement;
    const struct load_entry *entry = first;
    for (; entry < end && entry->measurement == measurement; entry++) {
        if (entry->failed && !measurement->failed) {
            measurement->failed = true;
            measurement->error = entry->error;
            as_error_prefix(&measurement->error, "device %d", entry->device);
        }
        measurement->latencies_ms[entry->device] = as_round_ms(entry->latency_ms);
        measurement->fastest_ms[entry->device] = as_round_ms(entry->fastest_ms);
        measurement->noise += entry->noise;
    }
    measurement->noise /= (double)(entry - first);
    return entry;
}

bool as_harness_time(struct as_harness *harness, struct as_index_cache *index_cache,
                     struct as_plan_measurement *measurements, size_t count, struct as_error *err)
{
    struct timing_group g = {.harness = harness};
    size_t max_entries = 0;
    for (size_t i = 0; i < count; i++)
        max_entries +=
            AS_MIN((size_t)measurements[i].plan->ndevices, measurements[i].plan->nshards);
    bool ok = AS_ARENA_NEW(&g.arena, g.entries, max_entries, err);

    for (struct as_plan_measurement *measurement = measurements;
         ok && measurement < measurements + count; measurement++) {
        size_t before = g.nentries;
        measurement->noise = 0;
        for (int d = 0; d < measurement->plan->ndevices; d++)
            measurement->latencies_ms[d] = measurement->fastest_ms[d] = 0;
        measurement->failed = !add_loads(&g, index_cache, measurement, &measurement->error);
        while (measurement->failed && g.nentries > before)
            as_device_workload_free(&g.entries[--g.nentries].load);
    }
    if (ok) {
        as_thread_pool_on_each(harness->thread_pool, run_arena_job, &g);
        for (const struct load_entry *entry = g.entries; entry < g.entries + g.nentries;)
            entry = collect_results(entry, g.entries + g.nentries);
    }
    for (size_t i = 0; i < g.nentries; i++) {
        if (g.entries[i].handle)
            harness->external->release(harness->external->context, g.entries[i].handle);
        as_device_workload_free(&g.entries[i].load);
    }
    as_mem_arena_clear(&g.arena);
    return ok;
}
