/* The trimmed-list approximation scheme for subset sum, with a bit mask for each sum's items. */
#include "graph/placer/subset_sum.h"

#include "core/alloc.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_COMBINED = 64 };
/* The minimum tolerance for trimming. Without trimming, the list would double with each item. */
#define MIN_TOLERANCE 0.01

struct partial_sum {
    double value;
    uint64_t items; /* a bit for each that went into it */
};

/* A list of sums, in ascending order. */
struct partial_sums {
    struct partial_sum *at;
    size_t count, capacity;
};

static bool is_short(const struct as_subset_sum *s, double sum)
{
    return s->target - sum > s->tolerance * s->target;
}

static bool is_over(const struct as_subset_sum *s, double sum)
{
    return sum - s->target > s->tolerance * s->target;
}

static void top_up(struct as_subset_sum *s, int32_t end)
{
    s->too_large = -1;
    for (int32_t i = 0; i < end && s->too_large < 0 && is_short(s, s->sum); i++) {
        struct as_subset_item *item = &s->items[i];
        if (item->is_chosen)
            continue;
        item->is_chosen = !is_over(s, s->sum + item->value);
        if (item->is_chosen)
            s->sum += item->value;
        else
            s->too_large = i;
    }
}

static struct partial_sum plus(struct partial_sum a, struct partial_sum b)
{
    return (struct partial_sum){.value = a.value + b.value, .items = a.items | b.items};
}

/* Merges the sums without the item and those with it, keeping a sum only if it exceeds `spacing`
 * times the last one kept. It stops at the first acceptable sum, and drops those that are too
 * high. */
static void extend(const struct as_subset_sum *s, const struct partial_sums *from,
                   struct partial_sum item, double spacing, struct partial_sums *to)
{
    to->count = 0;
    for (size_t without = 0, with = 0; with < from->count || without < from->count;) {
        const bool adds =
            without == from->count ||
            (with < from->count && from->at[with].value + item.value < from->at[without].value);
        const struct partial_sum next = adds ? plus(from->at[with++], item) : from->at[without++];
        if (is_over(s, next.value))
            return;
        const bool is_acceptable = !is_short(s, next.value);
        if (is_acceptable || to->count == 0 || next.value > to->at[to->count - 1].value * spacing)
            to->at[to->count++] = next;
        if (is_acceptable)
            return;
    }
}

static bool reserve(struct partial_sums *sums, size_t needed, struct as_error *err)
{
    struct partial_sum *at = as_grow(sums->at, &sums->capacity, needed, sizeof *at, err);
    sums->at = at ? at : sums->at;
    return at != NULL;
}

/* Adds the best combination of the items from `first` on. */
static bool combine(struct as_subset_sum *s, int32_t first, struct partial_sums lists[2],
                    struct as_error *err)
{
    const int32_t count = s->count - first;
    const double spacing = 1 + fmax(s->tolerance, MIN_TOLERANCE) / (2 * AS_MAX(count, 1));
    struct as_subset_item *items = s->items + first;
    struct partial_sum best = {.value = s->sum};
    if (!reserve(&lists[0], 1, err))
        return false;
    lists[0].at[lists[0].count++] = best;
    for (int32_t i = 0; i < count && is_short(s, best.value) && !is_over(s, items[i].value); i++) {
        struct partial_sums *from = &lists[i % 2], *to = &lists[1 - i % 2];
        if (!reserve(to, 2 * from->count, err))
            return false;
        extend(s, from, (struct partial_sum){.value = items[i].value, .items = (uint64_t)1 << i},
               spacing, to);
        best = to->at[to->count - 1];
    }
    for (int32_t i = 0; i < count; i++)
        items[i].is_chosen = best.items >> i & 1;
    s->sum = best.value;
    return true;
}

bool as_subset_sum_solve(struct as_subset_sum *s, struct as_error *err)
{
    const int32_t first = AS_MAX(s->count - MAX_COMBINED, 0);
    struct partial_sums lists[2] = {0};
    s->sum = 0;
    top_up(s, first);
    const bool ok = combine(s, first, lists, err);
    top_up(s, s->count);
    free(lists[0].at);
    free(lists[1].at);
    return ok;
}
