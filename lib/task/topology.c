#include "task/topology.h"

#include "core/emit.h"
#include "task/plan.h"

const char *const as_link_names[] = {"intra", "inter", NULL};
const char *const as_cargo_names[] = {"values", "ids", "replicas", NULL};

struct as_topology as_topology_default(int ndevices)
{
    const struct as_link intra = {600.0 * AS_GIB, 5}, inter = {12.5 * AS_GIB, 20};
    return (struct as_topology){ndevices,
                                .links = {{intra, inter}, {intra, inter}, {intra, inter}}};
}

static bool read_links(const cJSON *object, struct as_link links[AS_LINKS], bool *stated,
                       struct as_error *err)
{
    for (int l = 0; l < AS_LINKS; l++) {
        const cJSON *link = as_json_get(object, as_link_names[l]);
        *stated |= link != NULL;
        if (link &&
            !(as_json_is_object(link, "it", err) &&
              as_json_real(link, "bytes_per_second", 1, 1e18, &links[l].bytes_per_second, err) &&
              as_json_real(link, "latency_us", 0, 1e9, &links[l].latency_us, err)))
            return as_fail_at(err, "%s", as_link_names[l]);
    }
    return true;
}

/* The object's own links serve every cargo that has none under its name. */
static bool read_cargoes(struct as_topology *t, const cJSON *object, struct as_error *err)
{
    for (enum as_cargo c = 0; c < AS_CARGOES; c++) {
        const cJSON *own = c == AS_CARGO_VALUES ? NULL : as_json_get(object, as_cargo_names[c]);
        if (!read_links(object, t->links[c], &t->has_links, err) ||
            (own && !as_json_is_object(own, as_cargo_names[c], err)))
            return false;
        if (!read_links(own, t->links[c], &t->has_links, err))
            return as_fail_at(err, "%s", as_cargo_names[c]);
    }
    return true;
}

bool as_topology_read(struct as_topology *t, const cJSON *object, int ndevices,
                      struct as_pool *pool, struct as_error *err)
{
    const cJSON *speeds = NULL;
    double *speed = NULL;
    if (!as_json_is_object(object, "it", err) ||
        !as_json_int(object, "devices_per_host", 1, AS_MAX_DEVICES, &t->devices_per_host, err) ||
        !read_cargoes(t, object, err) || !as_json_array(object, "speeds", ndevices, &speeds, err) ||
        (speeds && !AS_POOL_NEW(pool, speed, ndevices, err)))
        return false;
    t->speeds = speeds ? speed : t->speeds;
    return as_json_to_reals(speeds, "a speed", 1e-6, 1e6, speed, err);
}

void as_links_emit(enum as_cargo cargo, const struct as_link links[AS_LINKS], struct as_text *out)
{
    if (cargo != AS_CARGO_VALUES)
        as_emit_open(out, as_cargo_names[cargo], '{');
    for (int l = 0; l < AS_LINKS; l++) {
        if (links[l].bytes_per_second == 0)
            continue;
        as_emit_open(out, as_link_names[l], '{');
        as_emit_real(out, "bytes_per_second", links[l].bytes_per_second);
        if (as_cargo_trips(cargo) > 0)
            as_emit_real(out, "latency_us", links[l].latency_us);
        as_emit_close(out, '}');
    }
    if (cargo != AS_CARGO_VALUES)
        as_emit_close(out, '}');
}

static bool has_own_links(const struct as_topology *t, enum as_cargo cargo)
{
    const struct as_link *own = t->links[cargo], *common = t->links[AS_CARGO_VALUES];
    bool differs = cargo == AS_CARGO_VALUES;
    for (int l = 0; l < AS_LINKS; l++)
        differs |= own[l].bytes_per_second != common[l].bytes_per_second ||
                   (as_cargo_trips(cargo) > 0 && own[l].latency_us != common[l].latency_us);
    return differs;
}

void as_topology_emit(const struct as_topology *t, int ndevices, struct as_text *out)
{
    as_emit_open(out, "topology", '{');
    as_emit_int(out, "devices_per_host", t->devices_per_host);
    if (t->speeds)
        as_emit_reals(out, "speeds", t->speeds, (size_t)ndevices);
    for (enum as_cargo cargo = 0; t->has_links && cargo < AS_CARGOES; cargo++)
        if (has_own_links(t, cargo))
            as_links_emit(cargo, t->links[cargo], out);
    as_emit_close(out, '}');
}
