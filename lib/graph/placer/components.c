#include "graph/placer/components.h"

#include "graph/placer/subset_sum.h"

#include <stdlib.h>

bool as_components_find(struct as_components *c, const struct as_graph *graph,
                        struct as_group_sequence *line, struct as_mem_arena *pool, struct as_error *err)
{
    const int32_t ngroups = line->groups.count;
    int32_t *sets = as_sets_create(ngroups, NULL, pool, err), *order;
    struct as_groups joined;
    *c = (struct as_components){line};
    for (int32_t e = 0; sets && e < graph->nedges; e++) {
        const int32_t a = line->groups.of[graph->edges[e].from],
                      b = line->groups.of[graph->edges[e].to];
        if (line->device[a] == line->device[b])
            as_sets_join(sets, a, b);
    }
    if (!sets || !as_groups_from_sets(&joined, sets, ngroups, pool, err) ||
        !AS_ARENA_NEW(pool, c->all, ngroups, err) || !AS_ARENA_NEW(pool, order, ngroups, err))
        return false;
    for (; c->count < joined.count; c->count++)
        c->all[c->count].first = joined.start[c->count];
    for (int32_t i = 0; i < ngroups; i++) {
        struct as_component *component = &c->all[joined.of[line->order[i]]];
        order[component->first + component->count++] = line->order[i];
    }
    line->order = order;
    return true;
}

/* Splitting. A run is a stretch within a component, counted from that one's start. */

struct splitting {
    const double *values;
    const int32_t *groups;
    int32_t count;
    double want;
    struct as_component best;
};

static double value_at(const struct splitting *s, int32_t at)
{
    return s->values[s->groups[at]];
}

static void consider(struct splitting *s, struct as_component run)
{
    if (run.count > 0 && run.count < s->count &&
        (s->best.count == 0 || fabs(run.value - s->want) < fabs(s->best.value - s->want)))
        s->best = run;
}

static struct as_component with_next(const struct splitting *s, struct as_component run)
{
    return (struct as_component){run.first, run.count + 1,
                                 run.value + value_at(s, run.first + run.count)};
}

static struct as_component with_previous(const struct splitting *s, struct as_component run)
{
    return (struct as_component){run.first - 1, run.count + 1,
                                 run.value + value_at(s, run.first - 1)};
}

/* From each start: the longest run that falls short, and that with one group more. */
static void consider_all(struct splitting *s)
{
    for (struct as_component run = {0}; run.first < s->count; run.first++) {
        while (run.first + run.count < s->count && with_next(s, run).value < s->want)
            run = with_next(s, run);
        consider(s, run);
        if (run.first + run.count < s->count)
            consider(s, with_next(s, run));
        if (run.count > 0)
            run.value = --run.count > 0 ? run.value - value_at(s, run.first) : 0;
    }
}

/* A run at either end is cut off in one place, so any that is near enough will do. */
static struct as_component choose_run(struct splitting *s, double tolerance)
{
    struct as_component head = {0}, tail = {s->count};
    while (head.count + 1 < s->count && with_next(s, head).value < s->want)
        head = with_next(s, head);
    while (tail.count + 1 < s->count && with_previous(s, tail).value < s->want)
        tail = with_previous(s, tail);
    const struct as_component ends[] = {head, head.count > 0 ? with_next(s, head) : head, tail,
                                        with_previous(s, tail)};
    for (size_t i = 0; i < AS_COUNT(ends); i++) {
        consider(s, ends[i]);
        if (s->best.count > 0 && s->best.value >= floor((1 - tolerance) * s->want) &&
            s->best.value <= floor((1 + tolerance) * s->want))
            return s->best;
    }
    consider_all(s);
    return s->best;
}

static void reverse(int32_t *items, int32_t count)
{
    for (int32_t low = 0, high = count - 1; low < high; low++, high--) {
        const int32_t item = items[low];
        items[low] = items[high];
        items[high] = item;
    }
}

/* Makes a new component of a run worth about `want`. The rest closes up behind it, in order. */
static const struct as_component *split(struct as_components *c, struct as_component *rest,
                                        double want, double tolerance)
{
    int32_t *groups = c->line->order + rest->first;
    const struct as_component run =
        choose_run(&(struct splitting){c->line->values, groups, rest->count, want}, tolerance);
    reverse(groups, run.first);
    reverse(groups + run.first, run.count);
    reverse(groups, run.first + run.count);
    c->all[c->count] = (struct as_component){rest->first, run.count, run.value};
    *rest = (struct as_component){rest->first + run.count, rest->count - run.count,
                                  fmax(rest->value - run.value, 0)};
    return &c->all[c->count++];
}

/* Dealing. */

static void assign(const struct as_components *c, const struct as_component *component,
                   int32_t device)
{
    for (int32_t i = 0; i < component->count; i++)
        c->line->device[c->line->order[component->first + i]] = device;
}

static int by_value(const void *left, const void *right)
{
    const struct as_subset_item *a = left, *b = right;
    return a->value != b->value ? AS_COMPARE(a->value, b->value) : AS_COMPARE(a->id, b->id);
}

/* Puts an item whose value has fallen back in its place. */
static void sink(struct as_subset_item *items, int32_t at)
{
    const struct as_subset_item item = items[at];
    for (; at > 0 && by_value(&item, &items[at - 1]) < 0; at--)
        items[at] = items[at - 1];
    items[at] = item;
}

static bool fill(struct as_components *c, struct as_subset_sum *pooled, int32_t device,
                 struct as_error *err)
{
    if (!as_subset_sum_solve(pooled, err))
        return false;
    if (pooled->too_large >= 0) {
        struct as_subset_item *item = &pooled->items[pooled->too_large];
        struct as_component *whole = &c->all[item->id];
        if (whole->count > 1) {
            assign(c, split(c, whole, pooled->target - pooled->sum, pooled->tolerance), device);
            item->value = whole->value;
            sink(pooled->items, pooled->too_large);
        }
    }
    int32_t left = 0;
    for (int32_t i = 0; i < pooled->count; i++) {
        if (pooled->items[i].is_chosen)
            assign(c, &c->all[pooled->items[i].id], device);
        else
            pooled->items[left++] = pooled->items[i];
    }
    pooled->count = left;
    return true;
}

bool as_components_assign(struct as_components *c, const struct as_memory_shares *shares, double total,
                        double tolerance, struct as_error *err)
{
    struct as_subset_sum pooled = {.count = c->count, .tolerance = tolerance};
    if (!AS_NEW(pooled.items, c->count, err))
        return false;
    for (int32_t id = 0; id < c->count; id++) {
        struct as_component *component = &c->all[id];
        component->value = 0;
        for (int32_t i = 0; i < component->count; i++)
            component->value += c->line->values[c->line->order[component->first + i]];
        pooled.items[id] = (struct as_subset_item){component->value, id};
        assign(c, component, shares->count - 1);
    }
    qsort(pooled.items, (size_t)pooled.count, sizeof *pooled.items, by_value);
    bool ok = true;
    for (int32_t d = 0; ok && d + 1 < shares->count; d++) {
        pooled.target = as_memory_share(shares, d, total);
        ok = fill(c, &pooled, d, err);
    }
    free(pooled.items);
    return ok;
}
