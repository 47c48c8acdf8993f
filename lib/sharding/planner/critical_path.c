/* Incremental updates of the critical path, with an undo log. */
#include "sharding/planner/critical_path.h"

#include <math.h>
#include <string.h>

#define LARGE_PAYLOAD (256.0 * AS_MIB) /* large enough to reach a link's full bandwidth */

double as_stage_ms(const struct as_critical_path *path, int stage, double load)
{
    const struct as_comm_model *comm = &path->space->problem->estimator->comm;
    const struct as_plan *plan = path->space->plan;
    if (stage == AS_COMPUTE_STAGE)
        return load;
    const enum as_sharding type = (enum as_sharding)((stage - 1) / 2);
    if (!plan->topology.has_links)
        return 0;
    if (stage == as_ids_stage(type))
        return comm->phase_ms(comm, plan, type, AS_PHASE_IDS, load);
    return comm->phase_ms(comm, plan, type, AS_PHASE_FORWARD, load) +
           comm->phase_ms(comm, plan, type, AS_PHASE_BACKWARD, load);
}

bool as_critical_path_create(struct as_critical_path *path, const struct as_search_space *space,
                             struct as_mem_arena *arena, struct as_error *err)
{
    enum { LOGGED_PER_SHARD = 4 }; /* its three stages and its memory */
    const struct as_plan *plan = space->plan;
    *path = (struct as_critical_path){.space = space, .ndevices = plan->ndevices};
    if (!AS_ARENA_NEW(arena, path->devices, plan->ndevices, err) ||
        !AS_ARENA_NEW(arena, path->undo_log,
                      LOGGED_PER_SHARD * (4 * space->max_shards + 2 * AS_MAX_CHANGED_BLOCKS), err))
        return false;
    for (int d = 0; d < plan->ndevices; d++) {
        const double speed = as_device_speed(&plan->topology, d);
        path->devices[d] = (struct as_path_device){
            .speed = speed,
            .slowness = 1 / speed,
            .capacity = (double)plan->capacity[AS_HBM][d],
            .offset_ms = as_launch_ms(space->problem->estimator) / speed,
        };
        path->total_speed += speed;
        path->max_speed = fmax(path->max_speed, speed);
        path->mean_capacity += (double)plan->capacity[AS_HBM][d] / plan->ndevices;
    }
    for (int s = 0; s < AS_PATH_STAGES; s++) {
        const double doubled = as_stage_ms(path, s, 2 * LARGE_PAYLOAD);
        path->stages[s].ms_per_unit =
            (doubled - as_stage_ms(path, s, LARGE_PAYLOAD)) / LARGE_PAYLOAD;
        if (!AS_ARENA_NEW(arena, path->stages[s].loads, plan->ndevices, err))
            return false;
    }
    as_critical_path_clear(path);
    return true;
}

static inline double power16(double x)
{
    x *= x;
    x *= x;
    x *= x;
    return x * x;
}

static inline double root16(double x)
{
    return sqrt(sqrt(sqrt(sqrt(x))));
}

/* A faster device has more weight, so that the mean is lowest when all devices finish together. */
static inline double weight_of(const struct as_critical_path *path, int stage, int device)
{
    return stage == AS_COMPUTE_STAGE ? path->devices[device].speed : 1;
}

/* Recomputes a stage's maximum and power sum. This also discards the rounding error of a sum that
 * has lost its largest term. */
static void rescan(struct as_critical_path *path, int s)
{
    struct as_path_stage *stage = &path->stages[s];
    double max = 0, sum = 0;
    int argmax = 0;
    for (int d = 0; d < path->ndevices; d++) {
        const double load = stage->loads[d];
        sum += weight_of(path, s, d) * power16(load);
        argmax = load > max ? d : argmax;
        max = AS_MAX(load, max);
    }
    path->scanned += path->ndevices;
    stage->now.max = max;
    stage->now.argmax = argmax;
    stage->now.power_sum = sum;
    stage->now.is_stale = false;
}

static inline double excess_of(const struct as_path_device *device, double common_bytes)
{
    return AS_MAX(device->bytes + common_bytes - device->capacity, 0);
}

static void recompute_excess(struct as_critical_path *path)
{
    path->now.excess_bytes = 0;
    for (int d = 0; d < path->ndevices; d++)
        path->now.excess_bytes += excess_of(&path->devices[d], path->now.common_bytes);
}

void as_critical_path_clear(struct as_critical_path *path)
{
    for (int s = 0; s < AS_PATH_STAGES; s++) {
        struct as_path_stage *stage = &path->stages[s];
        if (stage->now.shards > 0 || stage->now.max > 0)
            memset(stage->loads, 0, (size_t)path->ndevices * sizeof *stage->loads);
        stage->now = (struct as_stage_summary){.cached_max = -1};
    }
    for (int d = 0; d < path->ndevices; d++) {
        path->stages[AS_COMPUTE_STAGE].loads[d] = path->devices[d].offset_ms;
        path->devices[d].bytes = 0;
    }
    path->now = (struct as_path_totals){.common_bytes = path->space->common_bytes};
    rescan(path, AS_COMPUTE_STAGE);
    recompute_excess(path);
    as_critical_path_commit(path);
}

static inline void set_logged(struct as_critical_path *path, double *where, double value)
{
    path->undo_log[path->logged++] = (struct as_undo_entry){.where = where, .value = *where};
    *where = value;
}

static inline void add_load(struct as_critical_path *path, int s, int device, double amount,
                            int shards)
{
    struct as_path_stage *stage = &path->stages[s];
    const double old = stage->loads[device], load = old + amount;
    if (stage->ms_per_unit == 0 || (amount == 0 && shards == 0))
        return;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): no stage is negative */
    const unsigned bit = 1U << s;
    if (!(path->touched & bit))
        stage->before = stage->now;
    path->touched |= bit;
    set_logged(path, &stage->loads[device], load);
    stage->now.shards += shards;
    stage->now.power_sum += weight_of(path, s, device) * (power16(load) - power16(old));
    if (load > stage->now.max) {
        stage->now.max = load;
        stage->now.argmax = device;
        stage->now.is_stale = false;
    } else if (device == stage->now.argmax) {
        stage->now.is_stale = true;
    }
}

static inline void add_cost(struct as_critical_path *path, enum as_sharding type, int d,
                            struct as_shard_cost cost, double sign, int shards)
{
    struct as_path_device *device = &path->devices[d];
    const double excess = excess_of(device, path->before.common_bytes);
    set_logged(path, &device->bytes, device->bytes + sign * cost.bytes);
    path->now.excess_bytes += excess_of(device, path->before.common_bytes) - excess;
    add_load(path, AS_COMPUTE_STAGE, d, sign * cost.ms * device->slowness, shards);
    add_load(path, as_ids_stage(type), d, sign * cost.ids, shards);
    add_load(path, as_values_stage(type), d, sign * cost.values, shards);
}

void as_critical_path_add(struct as_critical_path *path, enum as_sharding type, int device,
                          struct as_shard_cost cost, int sign)
{
    add_cost(path, type, device, cost, sign, sign);
    path->now.shards += sign;
}

void as_critical_path_transfer(struct as_critical_path *path, enum as_sharding type, int from,
                               int to, struct as_shard_cost cost)
{
    add_cost(path, type, from, cost, -1, 0);
    add_cost(path, type, to, cost, 1, 0);
}

static void update_stage(struct as_critical_path *path, int s)
{
    const struct as_path_stage *stage = &path->stages[s];
    struct as_stage_summary *now = &path->stages[s].now;
    if (now->is_stale)
        rescan(path, s);
    if (now->shards == 0) { /* an unused sharding type adds no latency either */
        now->ms = now->imbalance_ms = 0;
        now->cached_max = -1;
        return;
    }
    if (now->max != now->cached_max)
        now->ms = as_stage_ms(path, s, now->cached_max = now->max);
    const double weights = s == AS_COMPUTE_STAGE ? path->total_speed : path->ndevices;
    const double mean = root16(AS_MAX(now->power_sum, 0) / weights);
    now->imbalance_ms = stage->ms_per_unit * (now->max - mean);
}

void as_critical_path_update(struct as_critical_path *path)
{
    for (unsigned left = path->touched; left; left &= left - 1) {
        const int s = __builtin_ctz(left);
        const struct as_path_stage *stage = &path->stages[s];
        update_stage(path, s);
        path->now.step_ms += stage->now.ms - stage->before.ms;
        path->now.imbalance_ms += stage->now.imbalance_ms - stage->before.imbalance_ms;
    }
    if (path->now.common_bytes != path->before.common_bytes)
        recompute_excess(path);
}

void as_critical_path_commit(struct as_critical_path *path)
{
    path->before = path->now;
    path->touched = 0;
    path->logged = 0;
}

void as_critical_path_undo(struct as_critical_path *path)
{
    while (path->logged > 0) {
        const struct as_undo_entry entry = path->undo_log[--path->logged];
        *entry.where = entry.value;
    }
    for (; path->touched; path->touched &= path->touched - 1) {
        struct as_path_stage *stage = &path->stages[__builtin_ctz(path->touched)];
        stage->now = stage->before;
    }
    path->now = path->before;
}
