/* Finds components, packs them onto devices by subset sum, and splits one when no subset fits. */
#include "graph/placer/components.h"

#include "graph/placer/subset_sum.h"

#include <stdlib.h>

bool as_components_find(struct as_components *c, const struct as_graph *graph,
                        struct as_group_sequence *sequence, struct as_mem_arena *arena,
                        struct as_error *err)
{
    const int32_t ngroups = sequence->groups.count;
    int32_t *sets = as_sets_create(ngroups, NULL, arena, err), *order;
    struct as_groups joined;
    *c = (struct as_components){.sequence = sequence};
    for (int32_t e = 0; sets && e < graph->nedges; e++) {
        const int32_t a = sequence->groups.of[graph->edges[e].from],
                      b = sequence->groups.of[graph->edges[e].to];
        if (sequence->device[a] == sequence->device[b])
            as_sets_join(sets, a, b);
    }
    if (!sets || !as_groups_from_sets(&joined, sets, ngroups, arena, err) ||
        !AS_ARENA_NEW(arena, c->all, ngroups, err) || !AS_ARENA_NEW(arena, order, ngroups, err))
        return false;
    for (; c->count < joined.count; c->count++)
        c->all[c->count].first = joined.start[c->count];
    for (int32_t i = 0; i < ngroups; i++) {
        struct as_component *component = &c->all[joined.of[sequence->order[i]]];
        order[component->first + component->count++] = sequence->order[i];
    }
    sequence->order = order;
    return true;
}

/* Splitting. A run is a contiguous range of a component, indexed from the component's start. */

struct component_split {
    const double *values;
    const int32_t *groups;
    int32_t count;
    double target;
    struct as_component best;
};

static double value_at(const struct component_split *s, int32_t at)
{
    return s->values[s->groups[at]];
}

static void consider(struct component_split *s, struct as_component run)
{
    if (run.count > 0 && run.count < s->count &&
        (s->best.count == 0 || fabs(run.value - s->target) < fabs(s->best.value - s->target)))
        s->best = run;
}

static struct as_component with_next(const struct component_split *s, struct as_component run)
{
    return (struct as_component){.first = run.first,
                                 .count = run.count + 1,
                                 .value = run.value + value_at(s, run.first + run.count)};
}

static struct as_component with_previous(const struct component_split *s, struct as_component run)
{
    return (struct as_component){.first = run.first - 1,
                                 .count = run.count + 1,
                                 .value = run.value + value_at(s, run.first - 1)};
}

/* A sliding window: for each start, tries the longest run below the target, and one group more. */
static void consider_all(struct component_split *s)
{
    for (struct as_component run = {0}; run.first < s->count; run.first++) {
        while (run.first + run.count < s->count && with_next(s, run).value < s->target)
            run = with_next(s, run);
        consider(s, run);
        if (run.first + run.count < s->count)
            consider(s, with_next(s, run));
        if (run.count > 0)
            run.value = --run.count > 0 ? run.value - value_at(s, run.first) : 0;
    }
}

/* A run at either end needs only one cut, so it is preferred whenever it is within tolerance. */
static struct as_component choose_run(struct component_split *s, double tolerance)
{
    struct as_component head = {0}, tail = {.first = s->count};
    while (head.count + 1 < s->count && with_next(s, head).value < s->target)
        head = with_next(s, head);
    while (tail.count + 1 < s->count && with_previous(s, tail).value < s->target)
        tail = with_previous(s, tail);
    const struct as_component ends[] = {head, head.count > 0 ? with_next(s, head) : head, tail,
                                        with_previous(s, tail)};
    for (size_t i = 0; i < AS_COUNT(ends); i++) {
        consider(s, ends[i]);
        if (s->best.count > 0 && s->best.value >= floor((1 - tolerance) * s->target) &&
            s->best.value <= floor((1 + tolerance) * s->target))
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

/* Splits off a new component with a value near `target`. Three reversals rotate its groups to the
 * front, which keeps the rest in order. */
static const struct as_component *split(struct as_components *c, struct as_component *rest,
                                        double target, double tolerance)
{
    int32_t *groups = c->sequence->order + rest->first;
    const struct as_component run =
        choose_run(&(struct component_split){.values = c->sequence->values,
                                             .groups = groups,
                                             .count = rest->count,
                                             .target = target},
                   tolerance);
    reverse(groups, run.first);
    reverse(groups + run.first, run.count);
    reverse(groups, run.first + run.count);
    c->all[c->count] =
        (struct as_component){.first = rest->first, .count = run.count, .value = run.value};
    *rest = (struct as_component){.first = rest->first + run.count,
                                  .count = rest->count - run.count,
                                  .value = fmax(rest->value - run.value, 0)};
    return &c->all[c->count++];
}

/* Assignment. */

static void assign(const struct as_components *c, const struct as_component *component,
                   int32_t device)
{
    for (int32_t i = 0; i < component->count; i++)
        c->sequence->device[c->sequence->order[component->first + i]] = device;
}

static int by_value(const void *left, const void *right)
{
    const struct as_subset_item *a = left, *b = right;
    return a->value != b->value ? AS_COMPARE(a->value, b->value) : AS_COMPARE(a->id, b->id);
}

/* Restores the sort order after an item's value has decreased. */
static void sift_down(struct as_subset_item *items, int32_t at)
{
    const struct as_subset_item item = items[at];
    for (; at > 0 && by_value(&item, &items[at - 1]) < 0; at--)
        items[at] = items[at - 1];
    items[at] = item;
}

static bool fill_device(struct as_components *c, struct as_subset_sum *subset, int32_t device,
                        struct as_error *err)
{
    if (!as_subset_sum_solve(subset, err))
        return false;
    if (subset->too_large >= 0) {
        struct as_subset_item *item = &subset->items[subset->too_large];
        struct as_component *whole = &c->all[item->id];
        if (whole->count > 1) {
            assign(c, split(c, whole, subset->target - subset->sum, subset->tolerance), device);
            item->value = whole->value;
            sift_down(subset->items, subset->too_large);
        }
    }
    int32_t left = 0;
    for (int32_t i = 0; i < subset->count; i++) {
        if (subset->items[i].is_chosen)
            assign(c, &c->all[subset->items[i].id], device);
        else
            subset->items[left++] = subset->items[i];
    }
    subset->count = left;
    return true;
}

bool as_components_assign(struct as_components *c, const struct as_memory_shares *shares,
                          double total, double tolerance, struct as_error *err)
{
    struct as_subset_sum subset = {.count = c->count, .tolerance = tolerance};
    if (!AS_NEW(subset.items, c->count, err))
        return false;
    for (int32_t id = 0; id < c->count; id++) {
        struct as_component *component = &c->all[id];
        component->value = 0;
        for (int32_t i = 0; i < component->count; i++)
            component->value += c->sequence->values[c->sequence->order[component->first + i]];
        subset.items[id] = (struct as_subset_item){.value = component->value, .id = id};
        assign(c, component, shares->count - 1);
    }
    qsort(subset.items, (size_t)subset.count, sizeof *subset.items, by_value);
    bool ok = true;
    for (int32_t d = 0; ok && d + 1 < shares->count; d++) {
        subset.target = as_memory_share(shares, d, total);
        ok = fill_device(c, &subset, d, err);
    }
    free(subset.items);
    return ok;
}
