/* Adds up a plan's host memory and caches by table and by device, and lists them. */
#include "report/sharding/host_memory.h"

#include "report/render/numbers.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_ROWS = 32 };

void as_host_usage_add(struct as_host_usage *usage, const struct as_task *task,
                       const struct as_plan *plan, const struct as_shard *shard)
{
    const struct as_memory memory = as_shard_memory(task, plan, shard);
    usage->host_bytes += memory.host_bytes;
    if (shard->config.kernel != AS_KERNEL_UVM_CACHING)
        return;
    const double lookups =
        as_table_pooling_factor(&task->tables[shard->table]) * as_shard_id_share(task, shard);
    usage->cache_bytes += memory.bytes[AS_WEIGHTS];
    usage->lookups += lookups;
    usage->misses += lookups * shard->config.miss_rate;
}

struct as_numstr as_format_cache_share(double fraction)
{
    struct as_numstr share = as_format_brief(NAN);
    if (!isnan(fraction))
        snprintf(share.text, sizeof share.text, "%.3g%%", 100 * fraction);
    return share;
}

/* The shards in host memory of one table, or of one device. */
struct shard_group {
    const struct as_shard *first;
    struct as_host_usage usage;
    double fullness; /* its bytes, over its limit if it has one */
};

struct shard_groups {
    struct shard_group *items; /* the fullest first */
    size_t count;
};

enum grouping { BY_TABLE, BY_DEVICE };

static int fullest_first(const void *left, const void *right)
{
    const struct shard_group *a = left, *b = right;
    return a->fullness != b->fullness ? AS_COMPARE(b->fullness, a->fullness)
                                      : AS_COMPARE(a->first, b->first);
}

static double host_limit(const struct as_plan *plan, int device)
{
    return plan->capacity[AS_DDR] ? (double)plan->capacity[AS_DDR][device] : NAN;
}

/* The caller frees groups->items. */
static bool group_shards(struct shard_groups *groups, const struct as_task *task,
                         const struct as_plan *plan, enum grouping by, struct as_error *err)
{
    const size_t count = by == BY_TABLE ? task->ntables : (size_t)plan->ndevices;
    *groups = (struct shard_groups){0};
    if (!AS_NEW(groups->items, count, err))
        return false;
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        struct shard_group *group = &groups->items[by == BY_TABLE ? s->table : (size_t)s->device];
        if (!as_shard_is_on_host(s))
            continue;
        group->first = group->first ? group->first : s;
        as_host_usage_add(&group->usage, task, plan, s);
        group->fullness =
            group->usage.host_bytes / (by == BY_TABLE ? 1 : fmax(host_limit(plan, s->device), 1));
    }
    for (size_t i = 0; i < count; i++)
        if (groups->items[i].first)
            groups->items[groups->count++] = groups->items[i];
    qsort(groups->items, groups->count, sizeof *groups->items, fullest_first);
    return true;
}

bool as_host_summarize(struct as_host_summary *summary, const struct as_task *task,
                       const struct as_plan *plan, struct as_error *err)
{
    struct shard_groups tables = {0}, devices = {0};
    *summary = (struct as_host_summary){0};
    const bool ok =
        !as_plan_uses_host(plan) || (group_shards(&tables, task, plan, BY_TABLE, err) &&
                                     group_shards(&devices, task, plan, BY_DEVICE, err));
    for (size_t i = 0; i < tables.count; i++) {
        summary->tables++;
        summary->cached_tables += tables.items[i].first->config.kernel == AS_KERNEL_UVM_CACHING;
        summary->lookups += tables.items[i].usage.lookups;
        summary->misses += tables.items[i].usage.misses;
    }
    if (devices.count > 0) {
        summary->bytes = devices.items->usage.host_bytes;
        summary->limit = host_limit(plan, devices.items->first->device);
    }
    free(tables.items);
    free(devices.items);
    return ok;
}

static void add_cache_cells(struct as_grid *grid, struct as_host_usage usage)
{
    as_grid_add(grid, as_format_size(usage.cache_bytes > 0 ? usage.cache_bytes : NAN).text);
    as_grid_add(grid,
                as_format_cache_share(usage.lookups > 0 ? usage.misses / usage.lookups : NAN).text);
}

static void list_tables(const struct as_task *task, const struct as_plan *plan,
                        struct shard_groups tables, struct as_document doc)
{
    struct as_strbuf text = {0};
    struct as_grid grid = {0};
    as_strbuf_printf(&text, "%zu table%s in host memory, with predicted miss rates", tables.count,
                     tables.count == 1 ? " is" : "s are");
    if (tables.count > MAX_ROWS)
        as_strbuf_printf(&text, ". These are the %d largest", MAX_ROWS);
    as_strbuf_putc(&text, ':');
    as_document_notes(doc, &text);
    as_grid_add_all(&grid, (const char *[]){"table", "sharding", "kernel", "host memory",
                                            "cached rows", "cache", "miss rate", NULL});
    as_grid_end_headings(&grid);
    for (size_t i = 0; i < AS_MIN(tables.count, MAX_ROWS); i++) {
        const struct as_shard *s = tables.items[i].first;
        const bool is_cached = s->config.kernel == AS_KERNEL_UVM_CACHING;
        as_grid_add(&grid, as_table_label(task, s->table).text);
        as_grid_add(&grid, as_sharding_names[plan->sharding[s->table]]);
        as_grid_add(&grid, as_compute_kernel_names[s->config.kernel]);
        as_grid_add(&grid, as_bytes(tables.items[i].usage.host_bytes).text);
        as_grid_add(&grid,
                    as_format_cache_share(is_cached ? s->config.cache_load_factor : NAN).text);
        add_cache_cells(&grid, tables.items[i].usage);
    }
    as_document_grid(doc, &grid);
}

static void list_devices(const struct as_plan *plan, struct shard_groups devices,
                         struct as_document doc)
{
    struct as_strbuf text = {0};
    struct as_grid grid = {0};
    size_t over = 0;
    as_strbuf_printf(&text, "%zu device%s host memory", devices.count,
                     devices.count == 1 ? " uses" : "s use");
    if (devices.count > MAX_ROWS)
        as_strbuf_printf(&text, ". These are the %d fullest", MAX_ROWS);
    as_strbuf_putc(&text, ':');
    as_document_notes(doc, &text);
    as_grid_add_all(&grid, (const char *[]){"device", "host memory", "limit", "used", "caches",
                                            "miss rate", NULL});
    as_grid_end_headings(&grid);
    for (size_t i = 0; i < devices.count; i++) {
        const int device = devices.items[i].first->device;
        const double bytes = devices.items[i].usage.host_bytes, limit = host_limit(plan, device);
        over += bytes > limit;
        if (i >= MAX_ROWS)
            continue;
        as_grid_add(&grid, as_format_count(device).text);
        as_grid_add(&grid, as_bytes(bytes).text);
        as_grid_add(&grid, as_format_size(limit).text);
        as_grid_add(&grid, as_format_percent(bytes, limit).text);
        add_cache_cells(&grid, devices.items[i].usage);
    }
    as_document_grid(doc, &grid);
    if (over > 0)
        as_strbuf_printf(&text, "%zu device%s limit of host memory.", over,
                         over == 1 ? " exceeds its" : "s exceed their");
    as_document_notes(doc, &text);
}

bool as_render_host_memory(const struct as_task *task, const struct as_plan *plan,
                           struct as_document doc, struct as_error *err)
{
    struct shard_groups tables = {0}, devices = {0};
    const bool ok = group_shards(&tables, task, plan, BY_TABLE, err) &&
                    group_shards(&devices, task, plan, BY_DEVICE, err);
    if (ok && tables.count > 0) {
        list_tables(task, plan, tables, doc);
        list_devices(plan, devices, doc);
    }
    free(tables.items);
    free(devices.items);
    return ok;
}
