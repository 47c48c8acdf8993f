/* What is timed is the real exchanges of a balanced plan, packing included, and the bytes are those
 * that task/comm_model.h charges for it. The rates are therefore the ones that make that model
 * right, and lie below the wire's own. */
#include "sharding/measure/links.h"

#include "core/emit.h"
#include "core/order.h"
#include "sharding/measure/probe.h"
#include "sharding/measure/distributed_timing.h"
#include "sharding/plan/comm_model.h"
#include "sharding/plan/conditions.h"
#include "sharding/plan/latency.h"

#include <math.h>

enum { LEAST_BATCH = 16, GROWTH = 4, CPU_SIZES = 6, GPU_SIZES = 7, FITTED_SIZES = 3 };
enum { SPEED_ROUNDS = 3 }; /* for each of the rig's */

/* Row blocks' sums travel like any other outputs here, so the first three collectives are all. */
#define TIMED (AS_ALL_REDUCE + 1)

static const enum as_step_part parts[TIMED] = {
    [AS_ALL_TO_ALL] = AS_STEP_PART_POOLED,
    [AS_IDS_ALL_TO_ALL] = AS_STEP_PART_IDS,
    [AS_ALL_REDUCE] = AS_STEP_PART_ALL_REDUCE,
};

struct curve {
    double bytes[GPU_SIZES], ms[GPU_SIZES];
    size_t count;
};

/* That the first device sends in a step. Outputs and their gradients both travel, and an
 * all-reduce goes twice around its ring. */
static double charged_bytes(const struct as_task *task, const struct as_plan *plan,
                            enum as_collective collective)
{
    double bytes = 0;
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        const struct as_payload payload = as_default_comm_model.payload(task, plan, s);
        const bool is_replica = plan->sharding[s->table] == AS_DATA_PARALLEL;
        if (s->device == 0 && is_replica == (collective == AS_ALL_REDUCE))
            bytes += collective == AS_IDS_ALL_TO_ALL ? payload.ids : 2 * payload.values;
    }
    return round(bytes * (plan->ndevices - 1) / plan->ndevices);
}

static bool add_point(struct as_harness *rig, int64_t batch, struct curve curves[TIMED],
                      struct as_error *err)
{
    const struct as_place *place = as_comm_place(rig->comm);
    const struct as_probe_shape shape = {batch, .tables = 32, .rows = 1024, .pooling_factor = 8,
                                         .replica_rows = 8 * batch};
    struct as_probe probe;
    struct as_distributed_timing result = {0};
    const bool ok = as_probe_open(&probe, rig, shape, err) &&
                    AS_POOL_NEW(&probe.plan.pool, result.ms, place->ranks, err) &&
                    as_distributed_steps_time(&probe.drill, 1, &result, err);

    /* The rank that comes last to an exchange does not wait in it. */
    for (enum as_collective collective = 0; ok && collective < TIMED; collective++) {
        struct curve *curve = &curves[collective];
        curve->bytes[curve->count] = charged_bytes(&probe.task, &probe.plan, collective);
        curve->ms[curve->count] = INFINITY;
        for (int r = 0; r < place->ranks; r++)
            curve->ms[curve->count] =
                fmin(curve->ms[curve->count], result.ms[r][parts[collective]]);
        curve->count++;
    }
    as_probe_close(&probe);
    return ok;
}

/* Among the ranks that give the same `group`. All groups are timed at once, as they would run. */
static bool time_level(const struct as_harness *whole, int group, struct curve curves[TIMED],
                       struct as_error *err)
{
    const int sizes = as_backend_is_host(whole->station.backend) ? CPU_SIZES : GPU_SIZES;
    struct as_harness rig = *whole;
    bool ok = (rig.comm = as_comm_split(whole->comm, group, err)) != NULL &&
              as_comm_attach(rig.comm, rig.station.backend, false, err);
    rig.observer = NULL;
    for (int64_t size = 0, batch = LEAST_BATCH; ok && size < sizes; size++, batch *= GROWTH) {
        const int ranks = as_comm_place(rig.comm)->ranks;
        ok = add_point(&rig, AS_ROUND_UP(batch, ranks), curves, err);
        as_progress(whole->observer, "timing the links", (double)(size + 1) / sizes);
    }
    as_comm_free(rig.comm);
    return as_comm_agree(whole->comm, ok, err);
}

/* Costs are fitted to loads that had the machine to themselves, but in a step the ranks of a host
 * share its memory and caches, and the exchanges come between forward and backward. So in each
 * round all run a step, and one rank of each host runs its load alone. The speed is the median
 * ratio. */
static bool find_speed(struct as_harness *rig, double *speed, struct as_error *err)
{
    const struct as_place *place = as_comm_place(rig->comm);
    const bool on_host = as_backend_is_host(rig->station.backend);
    const struct as_probe_shape shape = {on_host ? 4096 : 65536, .tables = 8 * place->ranks,
                                         .rows = 1 << 19, .pooling_factor = 16};
    const size_t rounds = SPEED_ROUNDS * (size_t)rig->rounds;
    struct as_probe probe;
    double *ratios, ms[AS_STEP_PARTS], alone;
    bool ok = as_probe_open(&probe, rig, shape, err) &&
              AS_POOL_NEW(&probe.plan.pool, ratios, rounds, err) &&
              as_distributed_step_time(&probe.drill, true, ms, err);
    for (size_t round = 0; ok && round < rounds; round++) {
        const bool has_turn = round % (size_t)place->local_ranks == (size_t)place->local_rank;
        ok = as_distributed_step_time(&probe.drill, false, ms, err) &&
             (!has_turn || as_device_workload_time(&probe.drill.load, rig->arenas, &alone, err)) &&
             as_comm_barrier(rig->comm, err);
        ratios[round] = ok && has_turn ? alone / ms[AS_STEP_PART_COMPUTE] / place->hosts : 0;
    }
    if (ok && (ok = as_comm_sum(rig->comm, ratios, rounds, err))) {
        as_sort_reals(ratios, rounds);
        *speed = fmax(round(1e3 * ratios[rounds / 2]), 1) / 1e3;
    }
    as_probe_close(&probe);
    return ok;
}

/* The smallest size gives the latency, and the largest ones the rate. A step has two all-to-alls
 * of each kind. */
static struct as_link fit(const struct curve *curve, enum as_collective collective)
{
    double log_rate = 0;
    for (size_t i = curve->count - FITTED_SIZES; i < curve->count; i++) {
        const double ms = fmax(curve->ms[i] - curve->ms[0], curve->ms[i] / 10);
        log_rate += log(1e3 * (curve->bytes[i] - curve->bytes[0]) / fmax(ms, 1e-6)) / FITTED_SIZES;
    }
    return (struct as_link){fmax(round(exp(log_rate)), 1),
                            round(1e4 * curve->ms[0] / (collective == AS_ALL_REDUCE ? 1 : 2)) / 10};
}

static void emit_curves(const struct curve curves[TIMED], struct as_text *out)
{
    for (enum as_collective collective = 0; collective < TIMED; collective++) {
        as_emit_open(out, as_collective_keys[collective], '{');
        as_emit_reals(out, "bytes", curves[collective].bytes, curves[collective].count);
        as_emit_reals(out, "ms", curves[collective].ms, curves[collective].count);
        as_emit_close(out, '}');
    }
}

static void emit_file(const struct as_harness *rig, int per_host, double speed,
                      struct curve curves[AS_LINKS][TIMED], struct as_text *out)
{
    const struct as_place *place = as_comm_place(rig->comm);
    const struct as_backend *backend = rig->station.backend;
    as_emit_open(out, NULL, '{');
    as_emit_int(out, "format", 1);
    as_emit_int(out, "ndevices", place->ranks);
    as_emit_int(out, "devices_per_host", per_host);
    as_emit_real(out, "speeds", speed);
    for (enum as_collective collective = 0; collective < TIMED; collective++) {
        struct as_link links[AS_LINKS] = {0};
        for (int level = 0; level < AS_LINKS; level++)
            if (curves[level][collective].count > 0)
                links[level] = fit(&curves[level][collective], collective);
        as_links_emit(collective, links, out);
    }

    as_emit_open(out, as_timings_key(backend), '{');
    as_emit_string(out, "backend", backend->name);
    as_emit_string(out, "hardware", backend->hardware);
    as_emit_string(out, "carrier", as_comm_carrier(rig->comm));
    as_emit_int(out, "hosts", place->hosts);
    as_emit_bool(out, "shared_cores", place->shares_cores);
    for (int level = 0; level < AS_LINKS; level++) {
        if (curves[level]->count == 0)
            continue;
        as_emit_open(out, as_link_names[level], '{');
        emit_curves(curves[level], out);
        as_emit_close(out, '}');
    }
    as_emit_close(out, '}');
    as_emit_close(out, '}');
    as_text_putc(out, '\n');
}

static bool check_hosts(const struct as_place *place, int per_host, bool is_given,
                        struct as_error *err)
{
    if (place->ranks < 2)
        return as_fail(err, AS_USAGE,
                       "--links needs two ranks or more; start it with mpirun -np N");
    if (is_given)
        return place->ranks % per_host == 0 ||
               as_fail(err, AS_USAGE, "%d ranks do not fill hosts of %d", place->ranks, per_host);
    return (place->ranks == per_host * place->hosts && place->rank / per_host == place->host) ||
           as_fail(err, AS_USAGE,
                   "a topology's hosts hold equal runs of consecutive ranks, and these do not; "
                   "start N on each with mpirun --map-by ppr:N:node");
}

bool as_measure_links(const struct as_harness_options *options, int64_t devices_per_host,
                      const struct as_observer *observer, struct as_text *out, struct as_error *err)
{
    const struct as_place *place = as_comm_place(options->comm);
    const int per_host = devices_per_host ? (int)devices_per_host : place->local_ranks;
    struct curve curves[AS_LINKS][TIMED] = {0};
    struct as_harness rig = {0};
    double speed = 1;
    bool ok = as_comm_agree(options->comm, check_hosts(place, per_host, devices_per_host > 0, err),
                            err) &&
              as_harness_open(&rig, options, observer, err);
    if (ok)
        as_station_warn_of_sharing(options->comm, observer);
    ok = ok && (per_host == 1 || time_level(&rig, place->rank / per_host, curves[AS_INTRA], err)) &&
         (per_host == place->ranks ||
          time_level(&rig, place->rank % per_host, curves[AS_INTER], err)) &&
         find_speed(&rig, &speed, err);
    if (ok)
        emit_file(&rig, per_host, speed, curves, out);
    as_harness_close(&rig);
    return ok && as_text_ok(out, err);
}
