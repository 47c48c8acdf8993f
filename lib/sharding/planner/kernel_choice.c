/* Lists each table's candidate kernels, and chooses among them. */
#include "sharding/planner/kernel_choice.h"

#include "sharding/cost/miss_rate.h"

#include <math.h>
#include <stdlib.h>

static const double load_factors[] = {0.001, 0.002, 0.005, 0.01, 0.015, 0.02, 0.03,
                                      0.05,  0.07,  0.1,   0.15, 0.2,   0.25, 0.3,
                                      0.4,   0.5,   0.6,   0.7,  0.8,   0.9};
enum { MAX_CANDIDATES = AS_COUNT(load_factors) + 2 };

/* FBGEMM locks the lines of the current batch and of the prefetched one. */
enum { CACHED_BATCHES = 2 };

/* Prices are searched as logarithms. The lowest only breaks ties, and the highest ignores time. */
enum { MIN_LOG_PRICE = -60, MAX_LOG_PRICE = 0, DEVICE_PRICE_STEPS = 14, HOST_PRICE_STEPS = 9 };

struct cache_sizes {
    struct as_miss_rate_point points[AS_COUNT(load_factors)];
    size_t count;
};

static bool find_cache_sizes(const struct as_search_space *space, size_t t,
                             struct cache_sizes *sizes, struct as_error *err)
{
    const struct as_sharding_problem *p = space->problem;
    const struct as_shard whole = as_whole_shard(p->task, t);
    const double fixed = p->task->tables[t].constraints.cache_load_factor;
    struct as_workload w;
    if (!(p->constraints[t].kernels & AS_KERNEL(AS_KERNEL_UVM_CACHING)))
        return true;
    if (!as_shard_workload(&p->estimator->profiler, p->task, space->plan, &whole, &w, err))
        return false;
    if (fixed > 0)
        sizes->points[sizes->count++].load_factor = fixed;
    for (size_t i = 0; fixed == 0 && i < AS_COUNT(load_factors); i++)
        if (load_factors[i] * w.rows >= CACHED_BATCHES * w.distinct ||
            i + 1 == AS_COUNT(load_factors))
            sizes->points[sizes->count++].load_factor = load_factors[i];
    return as_table_miss_rates(p->id_shares, t, sizes->points, sizes->count, err);
}

/* Appends a candidate to the table's, if its constraints allow it and its shards can fit. */
static bool add_candidate(struct as_search_space *space, struct as_kernel_menu *menu, size_t t,
                          struct as_kernel_config config, struct as_error *err)
{
    const unsigned on_device = config.kernel == AS_KERNEL_FUSED ? AS_KERNEL(AS_KERNEL_DENSE) : 0;
    struct as_sharding_option o;
    if (!(space->problem->constraints[t].kernels & (AS_KERNEL(config.kernel) | on_device)))
        return true;
    if (!as_simplest_option(space, t, config, &o, err))
        return false;
    if (o.blocks > 0)
        menu->items[menu->starts[t + 1]++] = (struct as_kernel_candidate){
            .table = t,
            .config = config,
            .ms = o.total.ms,
            .bytes = {[AS_HBM] = o.total.bytes + o.common_bytes * space->plan->ndevices,
                      [AS_DDR] = o.total.host_bytes}};
    return true;
}

/* `widest` has each collection's largest dim. */
static bool fill_menu(struct as_search_space *space, struct as_kernel_menu *menu,
                      const struct cache_sizes *sizes, const int64_t *widest, int64_t line_cols,
                      struct as_error *err)
{
    const struct as_task *task = space->problem->task;
    bool ok = AS_ARENA_NEW(&space->arena, menu->items, task->ntables * MAX_CANDIDATES, err) &&
              AS_ARENA_NEW(&space->arena, menu->starts, task->ntables + 1, err);
    for (size_t t = 0; ok && t < task->ntables; t++) {
        menu->starts[t + 1] = menu->starts[t];
        ok = add_candidate(space, menu, t, (struct as_kernel_config){.kernel = AS_KERNEL_FUSED},
                           err) &&
             add_candidate(space, menu, t, (struct as_kernel_config){.kernel = AS_KERNEL_UVM}, err);
        for (size_t i = 0; ok && i < sizes[t].count; i++) {
            const struct as_kernel_config cached = {
                .kernel = AS_KERNEL_UVM_CACHING,
                .cache_load_factor = sizes[t].points[i].load_factor,
                .miss_rate = round(sizes[t].points[i].miss_rate * 1e4) / 1e4,
                .line_cols = task->tables[t].has_prefetch_pipeline
                                 ? 0
                                 : AS_MIN(line_cols, widest[task->tables[t].collection])};
            ok = add_candidate(space, menu, t, cached, err);
        }
    }
    return ok;
}

/* The first table that has no candidate, or else the number of tables. */
static size_t first_without(const struct as_kernel_menu *menu, size_t ntables)
{
    size_t t = 0;
    while (t < ntables && menu->starts[t] < menu->starts[t + 1])
        t++;
    return t;
}

/* The widest dim, and then the dims of the largest tables. */
static size_t list_line_widths(const struct as_task *task, int64_t widths[AS_MAX_LINE_WIDTHS])
{
    for (size_t count = 0; count < AS_MAX_LINE_WIDTHS; count++) {
        double largest = -1;
        for (const struct as_table *t = task->tables; t < task->tables + task->ntables; t++) {
            const double size = (double)t->dim * (count == 0 ? 1 : (double)t->rows);
            size_t i = 0;
            while (i < count && widths[i] != t->dim)
                i++;
            if (i == count && size > largest) {
                largest = size;
                widths[count] = t->dim;
            }
        }
        if (largest < 0)
            return count;
    }
    return AS_MAX_LINE_WIDTHS;
}

static bool create_menus(struct as_kernel_chooser *c, struct as_search_space *space,
                         struct as_error *err)
{
    const struct as_task *task = space->problem->task;
    int64_t widths[AS_MAX_LINE_WIDTHS] = {0}, *widest = NULL;
    struct cache_sizes *sizes;
    size_t lacking = 0;
    bool ok = AS_ARENA_NEW(&space->arena, sizes, c->ntables, err) &&
              AS_ARENA_NEW(&space->arena, widest, task->ncollections + 1, err);
    for (size_t t = 0; ok && t < c->ntables; t++) {
        int64_t *own = &widest[task->tables[t].collection];
        *own = AS_MAX(*own, task->tables[t].dim);
        ok = find_cache_sizes(space, t, &sizes[t], err);
    }
    for (size_t i = list_line_widths(task, widths); ok && i-- > 0;)
        if ((ok = fill_menu(space, &c->menus[c->nmenus], sizes, widest, widths[i], err)))
            c->nmenus += (lacking = first_without(&c->menus[c->nmenus], c->ntables)) == c->ntables;
    return ok && (c->nmenus > 0 ||
                  as_fail(err, AS_NO_FIT,
                          "%s fits neither on a device nor in its host memory, under any sharding "
                          "type and compute kernel that it may have; raise --host-memory, "
                          "--max-memory or --ndevices",
                          as_table_label(task, lacking).text));
}

bool as_kernel_chooser_create(struct as_kernel_chooser *c, struct as_search_space *space,
                              struct as_error *err)
{
    const struct as_plan *plan = space->plan;
    *c = (struct as_kernel_chooser){.ntables = space->problem->task->ntables};
    for (int d = 0; d < plan->ndevices; d++) {
        c->capacity[AS_HBM] += (double)plan->capacity[AS_HBM][d] - space->common_bytes;
        c->capacity[AS_DDR] += plan->capacity[AS_DDR] ? (double)plan->capacity[AS_DDR][d] : 0;
    }
    return AS_ARENA_NEW(&space->arena, c->chosen, c->ntables, err) &&
           AS_ARENA_NEW(&space->arena, c->upgrades, c->ntables * MAX_CANDIDATES, err) &&
           create_menus(c, space, err);
}

static void add_to(struct as_kernel_candidate *total, const struct as_kernel_candidate *one,
                   int sign)
{
    total->ms += sign * one->ms;
    total->bytes[AS_HBM] += sign * one->bytes[AS_HBM];
    total->bytes[AS_DDR] += sign * one->bytes[AS_DDR];
}

/* Gives each table its cheapest candidate at these prices, and returns their total. */
static struct as_kernel_candidate choose_at(struct as_kernel_chooser *c,
                                            const struct as_kernel_menu *menu, double device_price,
                                            double host_price)
{
    struct as_kernel_candidate total = {0};
    for (size_t t = 0; t < c->ntables; t++) {
        double least = INFINITY;
        for (size_t i = menu->starts[t]; i < menu->starts[t + 1]; i++) {
            const struct as_kernel_candidate *k = &menu->items[i];
            const double cost =
                k->ms + device_price * k->bytes[AS_HBM] + host_price * k->bytes[AS_DDR];
            c->chosen[t] = cost < least ? k : c->chosen[t];
            least = AS_MIN(cost, least);
        }
        add_to(&total, c->chosen[t], 1);
    }
    return total;
}

/* Chooses at the lowest price of device memory that meets its budget. */
static struct as_kernel_candidate meet_device_budget(struct as_kernel_chooser *c,
                                                     const struct as_kernel_menu *menu,
                                                     double budget, double host_price)
{
    double low = MIN_LOG_PRICE, high = MAX_LOG_PRICE;
    for (int step = 0; step < DEVICE_PRICE_STEPS; step++) {
        const double middle = (low + high) / 2;
        *(choose_at(c, menu, exp2(middle), host_price).bytes[AS_HBM] > budget ? &low : &high) =
            middle;
    }
    return choose_at(c, menu, exp2(high), host_price);
}

/* Host memory is free, unless the choice then exceeds its budget. Its price stays below the highest
 * of device memory, so that the devices' budget comes first. */
static struct as_kernel_candidate meet_budgets(struct as_kernel_chooser *c,
                                               const struct as_kernel_menu *menu,
                                               const double budgets[AS_MEMORY_TIERS])
{
    const struct as_kernel_candidate free_host = meet_device_budget(c, menu, budgets[AS_HBM], 0);
    double low = MIN_LOG_PRICE, high = MAX_LOG_PRICE - 4;
    if (free_host.bytes[AS_DDR] <= budgets[AS_DDR])
        return free_host;
    for (int step = 0; step < HOST_PRICE_STEPS; step++) {
        const double middle = (low + high) / 2;
        const double used =
            meet_device_budget(c, menu, budgets[AS_HBM], exp2(middle)).bytes[AS_DDR];
        *(used > budgets[AS_DDR] ? &low : &high) = middle;
    }
    return meet_device_budget(c, menu, budgets[AS_HBM], exp2(high));
}

static int by_reward(const void *left, const void *right)
{
    const struct as_kernel_upgrade *a = left, *b = right;
    return a->ms_per_byte != b->ms_per_byte ? AS_COMPARE(b->ms_per_byte, a->ms_per_byte)
                                            : AS_COMPARE(a->candidate, b->candidate);
}

static void list_upgrades(struct as_kernel_chooser *c, const struct as_kernel_menu *menu)
{
    c->nupgrades = 0;
    for (const struct as_kernel_candidate *k = menu->items;
         k < menu->items + menu->starts[c->ntables]; k++) {
        const struct as_kernel_candidate *now = c->chosen[k->table];
        if (k->ms < now->ms)
            c->upgrades[c->nupgrades++] = (struct as_kernel_upgrade){
                .candidate = k,
                .ms_per_byte = (now->ms - k->ms) / fmax(k->bytes[AS_HBM] - now->bytes[AS_HBM], 1)};
    }
    qsort(c->upgrades, c->nupgrades, sizeof *c->upgrades, by_reward);
}

static double excess_over(const struct as_kernel_candidate *total,
                          const double limits[AS_MEMORY_TIERS])
{
    return fmax(total->bytes[AS_HBM] - limits[AS_HBM], 0) +
           fmax(total->bytes[AS_DDR] - limits[AS_DDR], 0);
}

static struct as_kernel_candidate choose_from(struct as_kernel_chooser *c,
                                              const struct as_kernel_menu *menu,
                                              const double budgets[AS_MEMORY_TIERS])
{
    struct as_kernel_candidate total = meet_budgets(c, menu, budgets);
    list_upgrades(c, menu);
    for (size_t i = 0; i < c->nupgrades; i++) {
        const struct as_kernel_candidate *k = c->upgrades[i].candidate;
        struct as_kernel_candidate tried = total;
        add_to(&tried, c->chosen[k->table], -1);
        add_to(&tried, k, 1);
        if (tried.ms < total.ms && excess_over(&tried, budgets) <= excess_over(&total, budgets)) {
            total = tried;
            c->chosen[k->table] = k;
        }
    }
    return total;
}

struct rated_menu {
    const struct as_kernel_menu *menu;
    double excess, ms;
};

static int by_rating(const void *left, const void *right)
{
    const struct rated_menu *a = left, *b = right;
    return a->excess != b->excess ? AS_COMPARE(a->excess, b->excess)
           : a->ms != b->ms       ? AS_COMPARE(a->ms, b->ms)
                                  : AS_COMPARE(a->menu, b->menu);
}

double as_choose_kernels(struct as_kernel_chooser *c, const double shares[AS_MEMORY_TIERS],
                         size_t rank)
{
    const double budgets[] = {[AS_HBM] = shares[AS_HBM] * c->capacity[AS_HBM],
                              [AS_DDR] = shares[AS_DDR] * c->capacity[AS_DDR]};
    struct rated_menu rated[AS_MAX_LINE_WIDTHS];
    for (size_t i = 0; i < c->nmenus; i++) {
        const struct as_kernel_candidate total = choose_from(c, &c->menus[i], budgets);
        rated[i] = (struct rated_menu){
            .menu = &c->menus[i], .excess = excess_over(&total, budgets), .ms = total.ms};
    }
    qsort(rated, c->nmenus, sizeof *rated, by_rating);
    const struct as_kernel_candidate total = choose_from(c, rated[rank].menu, budgets);
    list_upgrades(c, rated[rank].menu);
    return excess_over(&total, c->capacity);
}
