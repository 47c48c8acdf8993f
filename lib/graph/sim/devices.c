#include "graph/sim/devices.h"

#include "core/emit.h"

static const char *const hop_keys[] = {"comm_cost_coeffs", "inter_cost_coeffs"};

struct as_devices as_devices_default(int32_t count)
{
    const struct as_hop hop = {0.0001754, 134};
    return (struct as_devices){count, count, .hops = {hop, hop}, .cost_factor = 1};
}

int64_t as_largest_limit(const struct as_devices *devices)
{
    int64_t largest = 0;
    for (int32_t d = 0; d < devices->count; d++)
        largest = AS_MAX(largest, as_device_limit(devices, d));
    return largest;
}

int32_t as_fastest_device(const struct as_devices *devices)
{
    int32_t fastest = 0;
    for (int32_t d = 1; devices->speeds && d < devices->count; d++)
        fastest = devices->speeds[d] > devices->speeds[fastest] ? d : fastest;
    return fastest;
}

static bool read_hop(struct as_hop *hop, const cJSON *placement, const char *key,
                     struct as_error *err)
{
    const cJSON *pair = NULL;
    return as_json_array(placement, key, 2, &pair, err) &&
           (!pair || (as_json_to_real(pair->child, key, 0, 1e18, &hop->us_per_byte, err) &&
                      as_json_to_real(pair->child->next, key, 0, 1e18, &hop->latency_us, err)));
}

bool as_devices_read(struct as_devices *devices, const cJSON *placement, struct as_pool *pool,
                     struct as_error *err)
{
    const cJSON *limits = NULL, *speeds = NULL;
    int64_t count = 0, *limit = NULL;
    double *speed = NULL;
    if (!as_json_require(placement, "ndevices", err) ||
        !as_json_int(placement, "ndevices", 1, AS_MAX_GRAPH_DEVICES, &count, err))
        return false;
    *devices = as_devices_default((int32_t)count);
    int64_t per_host = count;
    if (!as_json_int(placement, "devices_per_host", 1, count, &per_host, err) ||
        !as_json_real(placement, "cost_factor", 1e-6, 1e6, &devices->cost_factor, err) ||
        !read_hop(&devices->hops[AS_INTRA], placement, hop_keys[AS_INTRA], err))
        return false;
    devices->per_host = (int32_t)per_host;
    devices->hops[AS_INTER] = devices->hops[AS_INTRA];
    if (!read_hop(&devices->hops[AS_INTER], placement, hop_keys[AS_INTER], err) ||
        !as_json_array(placement, "capacity_bytes", count, &limits, err) ||
        !as_json_array(placement, "speeds", count, &speeds, err) ||
        (limits && !AS_POOL_NEW(pool, limit, count, err)) ||
        (speeds && !AS_POOL_NEW(pool, speed, count, err)))
        return false;
    devices->limits = limit;
    devices->speeds = speed;
    return as_json_to_ints(limits, "a capacity", 1, AS_NO_LIMIT, limit, err) &&
           as_json_to_reals(speeds, "a speed", 1e-6, 1e6, speed, err);
}

void as_devices_emit(const struct as_devices *devices, struct as_text *out)
{
    const bool has_hosts = devices->per_host < devices->count;
    as_emit_int(out, "ndevices", devices->count);
    if (devices->limits)
        as_emit_ints(out, "capacity_bytes", devices->limits, (size_t)devices->count);
    if (devices->speeds)
        as_emit_reals(out, "speeds", devices->speeds, (size_t)devices->count);
    if (has_hosts)
        as_emit_int(out, "devices_per_host", devices->per_host);
    for (int l = 0; l <= has_hosts; l++)
        as_emit_reals(out, hop_keys[l],
                      (double[]){devices->hops[l].us_per_byte, devices->hops[l].latency_us}, 2);
    if (devices->cost_factor != 1)
        as_emit_real(out, "cost_factor", devices->cost_factor);
}
