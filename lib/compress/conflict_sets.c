/* Chooses positives by visiting their conflict sets, smallest first, in repeated sweeps.
 *
 * A set is skipped if another set has chosen one of its members since its last visit. Otherwise
 * it chooses a member at random. Searching a set for chosen members on every visit would be
 * quadratic. Instead, choosing a member marks all the sets that contain it, and the member is
 * removed lazily, when a set next draws it. Every visit thus clears a mark, removes a member or
 * retires a set. */
#include "compress/conflict_sets.h"

#include "core/random.h"
#include "kernels/cpu/radix_sort.h"

struct conflict_set {
    uint32_t *members; /* positions in the list of positives */
    uint32_t size;
    bool is_marked; /* a member was chosen since the last visit */
};

struct conflict_sets {
    const struct as_bloom_filter *filter;
    const struct as_index_list *positives;
    struct conflict_set *sets; /* one for each bit */
    bool *is_chosen;
    struct as_random random;
};

static bool build_sets(struct conflict_sets *all, struct as_mem_arena *arena, struct as_error *err)
{
    const struct as_bloom_filter *filter = all->filter;
    const size_t count = all->positives->count;
    uint32_t slots[AS_BLOOM_MAX_HASHES], *storage;
    if (!AS_ARENA_NEW(arena, all->sets, filter->bits, err) ||
        !AS_ARENA_NEW(arena, storage, count * filter->hashes, err))
        return false;

    /* Count, then fill. A positive may hash to one bit twice, but no set can exceed `count`
     * members. */
    for (size_t i = 0; i < count; i++) {
        as_bloom_hash(filter, all->positives->items[i], slots);
        for (uint32_t j = 0; j < filter->hashes; j++)
            all->sets[slots[j]].size += all->sets[slots[j]].size < count;
    }
    for (struct conflict_set *set = all->sets; set < all->sets + filter->bits; set++) {
        set->members = storage;
        storage += set->size;
        set->size = 0;
    }
    for (uint32_t i = 0; i < count; i++) {
        as_bloom_hash(filter, all->positives->items[i], slots);
        for (uint32_t j = 0; j < filter->hashes; j++) {
            struct conflict_set *set = &all->sets[slots[j]];
            if (set->size == 0 || set->members[set->size - 1] != i)
                set->members[set->size++] = i;
        }
    }
    return true;
}

/* Lists the bit numbers of the non-empty sets, ordered by size and then by bit. */
static bool order_sets(const struct conflict_sets *all, as_sort_entry **order, size_t *count,
                       struct as_mem_arena *arena, struct as_error *err)
{
    uint32_t largest = 0;
    *count = 0;
    for (uint32_t bit = 0; bit < all->filter->bits; bit++) {
        *count += all->sets[bit].size > 0;
        largest = AS_MAX(largest, all->sets[bit].size);
    }
    if (!AS_ARENA_NEW(arena, *order, 2 * *count + 1, err))
        return false;
    for (uint32_t bit = 0, listed = 0; bit < all->filter->bits; bit++) {
        (*order)[listed] = as_make_entry(all->sets[bit].size, bit);
        listed += all->sets[bit].size > 0;
    }
    *order = as_sort_entries(*order, *order + *count, *count, 1, largest + 1);
    return true;
}

/* Returns whether the set chose a member. */
static bool visit_set(struct conflict_sets *all, struct conflict_set *set)
{
    bool has_chosen = false;
    while (!set->is_marked && set->size > 0) {
        uint32_t *drawn = &set->members[as_random_below(&all->random, set->size)];
        const uint32_t member = *drawn;
        *drawn = set->members[--set->size];
        if (all->is_chosen[member])
            continue;

        uint32_t slots[AS_BLOOM_MAX_HASHES];
        as_bloom_hash(all->filter, all->positives->items[member], slots);
        for (uint32_t j = 0; j < all->filter->hashes; j++)
            all->sets[slots[j]].is_marked = true; /* this set too, which ends the loop */
        has_chosen = all->is_chosen[member] = true;
    }
    set->is_marked = false;
    return has_chosen;
}

bool as_conflict_sets_choose(const struct as_bloom_filter *filter, uint32_t seed, uint32_t wanted,
                             struct as_index_list *positives, struct as_mem_arena *arena,
                             struct as_error *err)
{
    struct conflict_sets all = {
        .filter = filter, .positives = positives, .random = as_random_stream(seed, "conflicts")};
    as_sort_entry *order;
    size_t nsets;
    if (!AS_ARENA_NEW(arena, all.is_chosen, positives->count, err) ||
        !build_sets(&all, arena, err) || !order_sets(&all, &order, &nsets, arena, err))
        return false;

    for (size_t chosen = 0, remaining; chosen < wanted && nsets > 0; nsets = remaining) {
        remaining = 0;
        for (size_t i = 0; i < nsets && chosen < wanted; i++) {
            struct conflict_set *set = &all.sets[(uint32_t)order[i]];
            chosen += visit_set(&all, set);
            order[remaining] = order[i];
            remaining += set->size > 0;
        }
    }

    size_t kept = 0;
    for (size_t i = 0; i < positives->count; i++) {
        positives->items[kept] = positives->items[i];
        kept += all.is_chosen[i];
    }
    positives->count = kept;
    return true;
}
