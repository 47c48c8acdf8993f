#include "cluster/cluster.h"

#include "core/names.h"
#include "core/number.h"
#include "sharding/plan/capacity.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_DEVICES = 8, DEFAULT_DEVICES_PER_HOST = 8 };
#define DEFAULT_MEMORY (7 * AS_GIB)

const char *const as_comm_names[] = {"model", "none", NULL};

static cJSON *load_file(const char *path, struct as_error *err)
{
    static const char *const keys[] = {"format",     "ndevices",  "devices_per_host",
                                       "max_memory", "reserve",   "speeds",
                                       "measured",   "simulated", NULL};
    cJSON *json = as_json_load(path, 1, err);
    if (!json || as_links_check_keys(json, keys, err))
        return json;
    as_error_prefix(err, "%s", path);
    cJSON_Delete(json);
    return NULL;
}

/* A setting for all devices or for each, as it would be typed. */
struct setting {
    const char *name;
    bool is_option;
    struct as_list list;
};

static bool find_setting(struct setting *s, const char *option, const char *given,
                         const cJSON *file, const char *key, struct as_pool *pool,
                         struct as_error *err)
{
    const cJSON *value = as_json_get(file, key);
    *s = (struct setting){given ? option : key, given != NULL};
    if (given)
        return as_parse_list(given, option, pool, &s->list, err) || as_blame_usage(err);
    if (!value)
        return true;
    const bool is_list = cJSON_IsArray(value);
    if (!AS_POOL_NEW(pool, s->list.items, is_list ? cJSON_GetArraySize(value) : 1, err))
        return false;
    for (const cJSON *item = is_list ? value->child : value; item;
         item = is_list ? item->next : NULL) {
        if (!cJSON_IsString(item) && !cJSON_IsNumber(item)) {
            as_json_mismatch(item, key, "a number or a string", err);
            return false;
        }
        if (!(s->list.items[s->list.count++] = as_pool_format(
                  pool, err, "%s",
                  cJSON_IsString(item) ? item->valuestring : as_real(item->valuedouble).text)))
            return false;
    }
    return s->list.count > 0 || as_fail(err, AS_BAD_INPUT, "%s is empty", key);
}

static bool blame(const struct setting *s, struct as_error *err)
{
    return s->is_option && as_blame_usage(err);
}

static bool check_count(const struct setting *s, int ndevices, struct as_error *err)
{
    return s->list.count <= 1 || s->list.count == (size_t)ndevices ||
           as_fail(err, AS_BAD_INPUT, "%s has %zu values; give one, or one for each of %d devices",
                   s->name, s->list.count, ndevices) ||
           blame(s, err);
}

static const char *value_for(const struct setting *s, int device)
{
    return s->list.count == 0 ? NULL : s->list.items[s->list.count > 1 ? device : 0];
}

/* A size, or a percentage of the device's memory. */
static bool parse_reserve(const struct setting *s, int device, int64_t memory, int64_t *reserve,
                          struct as_error *err)
{
    const char *text = value_for(s, device);
    char number[32];
    double percent = 0;
    *reserve = 0;
    if (strcmp(text, "0") == 0)
        return true;
    if (as_is_number(text) && strtod(text, NULL) > 0 && strtod(text, NULL) < 1)
        return as_fail(err, AS_BAD_INPUT,
                       "%s is %s, which could be a share or GiB; write it with %% or a unit",
                       s->name, text);
    snprintf(number, sizeof number, "%.*s", (int)strlen(text) - 1, text);
    if (!(*text && text[strlen(text) - 1] == '%'
              ? as_parse_real(number, s->name, 0, 100, &percent, err)
              : as_parse_bytes(text, s->name, reserve, err)))
        return false;
    *reserve += (int64_t)ceil((double)memory * percent / 100);
    return *reserve < memory ||
           as_fail(err, AS_BAD_INPUT, "%s is %s, which leaves device %d nothing", s->name, text,
                   device);
}

/* A cluster in the making, and all that it is made from. */
struct sources {
    const struct as_cluster_options *options;
    const cJSON *file; /* or NULL */
    struct as_cluster_defaults defaults;
    struct setting memory, speeds, reserve;
};

static bool count_devices(struct as_cluster *c, struct sources *s, struct as_error *err)
{
    const struct as_cluster_options *o = s->options;
    const struct as_plan *earlier = s->defaults.earlier;
    int64_t stated = 0;
    if (!find_setting(&s->memory, "--max-memory", o->max_memory, s->file, "max_memory", &c->pool,
                      err) ||
        !find_setting(&s->speeds, "--speeds", o->speeds, s->file, "speeds", &c->pool, err) ||
        !find_setting(&s->reserve, "--reserve", o->reserve, s->file, "reserve", &c->pool, err) ||
        !as_json_int(s->file, "ndevices", 1, AS_MAX_DEVICES, &stated, err))
        return false;
    size_t listed = AS_MAX(s->memory.list.count, s->speeds.list.count);
    listed = AS_MIN(AS_MAX(listed, s->reserve.list.count), AS_MAX_DEVICES);
    c->ndevices = o->ndevices  ? (int)o->ndevices
                  : stated     ? (int)stated
                  : listed > 1 ? (int)listed
                  : earlier    ? earlier->ndevices
                               : DEFAULT_DEVICES;
    return check_count(&s->memory, c->ndevices, err) && check_count(&s->speeds, c->ndevices, err) &&
           check_count(&s->reserve, c->ndevices, err);
}

/* On more devices or fewer, each keeps its number, and new ones are like the last. */
static int earlier_device(const struct as_plan *earlier, int device)
{
    return AS_MIN(device, earlier->ndevices - 1);
}

static int64_t earlier_memory(const struct as_plan *earlier, int device)
{
    const int like = earlier_device(earlier, device);
    return earlier->capacity[like] + (earlier->reserve ? earlier->reserve[like] : 0);
}

/* An earlier reserve that was not the default may have been a size or a share, so both are kept. */
static int64_t unstated_reserve(const struct as_plan *earlier, int device, int64_t memory)
{
    if (!earlier || !earlier->capacity || !earlier->reserve)
        return as_default_reserve(memory);
    const int64_t before = earlier_memory(earlier, device);
    const int64_t reserve = earlier->reserve[earlier_device(earlier, device)];
    if (reserve == as_default_reserve(before))
        return as_default_reserve(memory);
    if (memory <= before)
        return AS_MIN(reserve, memory);
    return llround((double)reserve * (double)memory / (double)AS_MAX(before, 1));
}

static bool set_device_memory(struct as_cluster *c, const struct sources *s, int d,
                              struct as_error *err)
{
    const struct as_plan *earlier = s->defaults.earlier;
    const struct as_hardware *named = s->defaults.is_hardware_named ? s->defaults.hardware : NULL;
    int64_t memory = earlier && earlier->capacity ? earlier_memory(earlier, d) : DEFAULT_MEMORY;
    int64_t reserve = 0;
    if (named && named->memory_bytes > 0)
        memory = named->memory_bytes;
    if (s->memory.list.count &&
        !as_parse_bytes(value_for(&s->memory, d), s->memory.name, &memory, err))
        return blame(&s->memory, err);
    if (s->reserve.list.count && !parse_reserve(&s->reserve, d, memory, &reserve, err))
        return blame(&s->reserve, err);

    for (enum as_memory_rule rule = 0; rule < AS_MEMORY_RULES; rule++) {
        const bool is_unstated = rule == AS_MEMORY_TRAINING && s->reserve.list.count == 0;
        c->reserve[rule][d] = is_unstated ? unstated_reserve(earlier, d, memory) : reserve;
        c->capacity[rule][d] = memory - c->reserve[rule][d];
    }
    return true;
}

static bool set_memory(struct as_cluster *c, const struct sources *s, struct as_error *err)
{
    c->has_memory = s->memory.list.count > 0;
    c->has_reserve = s->reserve.list.count > 0;
    for (enum as_memory_rule rule = 0; rule < AS_MEMORY_RULES; rule++)
        if (!AS_POOL_NEW(&c->pool, c->capacity[rule], c->ndevices, err) ||
            !AS_POOL_NEW(&c->pool, c->reserve[rule], c->ndevices, err))
            return false;
    for (int d = 0; d < c->ndevices; d++)
        if (!set_device_memory(c, s, d, err))
            return false;
    return true;
}

static bool set_speeds(struct as_cluster *c, const struct sources *s, struct as_error *err)
{
    const struct as_plan *earlier = s->defaults.earlier;
    const bool is_inherited = s->speeds.list.count == 0;
    double *speeds;
    if (is_inherited && !(earlier && earlier->topology.speeds))
        return true;
    if (!AS_POOL_NEW(&c->pool, speeds, c->ndevices, err))
        return false;
    for (int d = 0; d < c->ndevices; d++) {
        if (is_inherited)
            speeds[d] = earlier->topology.speeds[earlier_device(earlier, d)];
        else if (!as_parse_real(value_for(&s->speeds, d), s->speeds.name, 1e-6, 1e6, &speeds[d],
                                err))
            return blame(&s->speeds, err);
    }
    c->topology.speeds = speeds;
    return true;
}

/* The size of an earlier plan's hosts, or 0 if it does not tell. Every plan that can have been
 * asked for one large host states its reserve; in others, one host stands for whatever there was.
 */
static int64_t earlier_devices_per_host(const struct as_plan *earlier)
{
    const int64_t local = earlier ? as_plan_devices_per_host(earlier) : 0;
    if (!earlier || local < earlier->ndevices)
        return local;
    return local > DEFAULT_DEVICES_PER_HOST && earlier->reserve ? local : 0;
}

/* Where nobody says: the earlier plan's hosts if the devices fill them, or else hosts of 8, or as
 * near below that as divides the devices. Without a preset, all devices share one host. */
static int64_t default_devices_per_host(const struct as_cluster *c, const struct sources *s)
{
    if (!s->defaults.hardware)
        return c->ndevices;
    const int64_t before = earlier_devices_per_host(s->defaults.earlier);
    const int64_t wanted = AS_MIN(before ? before : DEFAULT_DEVICES_PER_HOST, c->ndevices);
    if (c->ndevices % wanted == 0)
        return wanted;
    int64_t local = DEFAULT_DEVICES_PER_HOST;
    while (c->ndevices % local != 0)
        local--;
    as_notice(s->defaults.observer,
              "%d devices do not fill hosts of %" PRId64 ", so they lie on hosts of %" PRId64
              "; see --devices-per-host",
              c->ndevices, wanted, local);
    return local;
}

static bool set_hosts(struct as_cluster *c, const struct sources *s, struct as_error *err)
{
    const struct as_cluster_options *o = s->options;
    int64_t stated = 0;
    if (!as_json_int(s->file, "devices_per_host", 1, AS_MAX_DEVICES, &stated, err))
        return false;
    stated = o->devices_per_host ? o->devices_per_host : stated;
    const int64_t local = stated ? AS_MIN(stated, c->ndevices) : default_devices_per_host(c, s);
    const bool has_inter =
        o->bandwidths[AS_INTER] || o->latencies_us[AS_INTER] >= 0 || as_json_get(s->file, "inter");
    c->topology.devices_per_host = local;
    if (has_inter && !stated && !s->defaults.hardware)
        return as_fail(err, AS_USAGE, "links between hosts need --devices-per-host");
    if (has_inter && !stated && local == c->ndevices)
        as_notice(s->defaults.observer,
                  "all devices share one host, so nothing travels between hosts; see "
                  "--devices-per-host");
    return c->ndevices % local == 0 ||
           as_fail(err, AS_USAGE,
                   "%d devices do not fill hosts of %" PRId64 "; see --devices-per-host",
                   c->ndevices, local);
}

/* A size, perhaps with /s. Networks are quoted in bits: 400Gb, 400Gbit and 400Gbps are 50GB. */
static bool parse_bandwidth(const char *text, const char *what, double *out, struct as_error *err)
{
    static const char *const endings[] = {"bit/s", "bps", "b/s", "bit", "b", "/s"};
    char size[64];
    int64_t amount;
    bool in_bits = false;
    snprintf(size, sizeof size, "%s", text);
    for (size_t i = 0, length = strlen(size); i < AS_COUNT(endings); i++) {
        const size_t own = strlen(endings[i]);
        if (length > own && strcmp(size + length - own, endings[i]) == 0) {
            in_bits = *endings[i] == 'b';
            snprintf(size + length - own, own + 1, "%s", in_bits ? "B" : "");
            break;
        }
    }
    if (!as_parse_bytes(size, what, &amount, err))
        return as_blame_usage(err);
    *out = fmax((double)amount / (in_bits ? 8 : 1), 1);
    return true;
}

static bool override_link(struct as_link *link, const struct as_cluster_options *o, int level,
                          struct as_error *err)
{
    static const char *const names[] = {"--intra-bandwidth", "--inter-bandwidth"};
    if (o->bandwidths[level])
        link->ramp_us = link->ramp_bytes = 0;
    if (o->latencies_us[level] >= 0)
        link->latency_us = o->latencies_us[level];
    return !o->bandwidths[level] ||
           parse_bandwidth(o->bandwidths[level], names[level], &link->bytes_per_second, err);
}

static bool set_links(struct as_cluster *c, const struct sources *s, struct as_error *err)
{
    const struct as_cluster_options *o = s->options;
    const struct as_cluster_defaults *d = &s->defaults;
    struct as_topology *t = &c->topology;
    t->has_links = d->earlier && d->earlier->topology.has_links;
    if (d->hardware && (d->is_hardware_named || !t->has_links))
        as_hardware_set_links(d->hardware, t);
    else if (d->earlier)
        memcpy(t->links, d->earlier->topology.links, sizeof t->links);
    if (!as_links_read(t, s->file, err))
        return false;

    for (int level = 0; level < AS_LINKS; level++) {
        if (!o->bandwidths[level] && o->latencies_us[level] < 0)
            continue;
        if (o->comm == AS_COMM_NONE)
            return as_fail(err, AS_USAGE, "bandwidths and latencies do not go with --comm none");
        t->has_links = true;
        for (enum as_collective collective = 0; collective < AS_COLLECTIVES; collective++)
            if (!override_link(&t->links[collective][level], o, level, err))
                return false;
    }
    t->has_links |= d->wants_links || d->is_hardware_named || o->devices_per_host > 0 ||
                    o->comm == AS_COMM_MODEL;
    t->has_links &= o->comm != AS_COMM_NONE;
    return true;
}

bool as_cluster_create(struct as_cluster *c, const struct as_cluster_options *options,
                       struct as_cluster_defaults defaults, struct as_error *err)
{
    cJSON *file = NULL;
    *c = (struct as_cluster){.topology = as_topology_default(1)};
    if (options->path && !(file = load_file(options->path, err)))
        return false;
    struct sources s = {.options = options, .file = file, .defaults = defaults};
    const bool ok = count_devices(c, &s, err) && set_memory(c, &s, err) && set_speeds(c, &s, err) &&
                    set_hosts(c, &s, err) && set_links(c, &s, err);
    if (!ok && file && err->code != AS_USAGE)
        as_error_prefix(err, "%s", options->path);
    cJSON_Delete(file);
    return ok;
}

void as_cluster_free(struct as_cluster *cluster)
{
    as_pool_clear(&cluster->pool);
}

void as_cluster_apply(const struct as_cluster *cluster, enum as_memory_rule rule,
                      struct as_plan *plan)
{
    plan->ndevices = cluster->ndevices;
    plan->topology = cluster->topology;
    plan->memory_rule = rule;
    plan->capacity = cluster->capacity[rule];
    plan->reserve =
        rule == AS_MEMORY_TRAINING || cluster->has_reserve ? cluster->reserve[rule] : NULL;
}
