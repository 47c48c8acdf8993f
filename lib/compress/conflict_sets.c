/* The sets are swept, smallest first, until enough is chosen. A set that has lost a member to
 * another's choice since its last turn passes, and any other chooses a member at random.
 *
 * Searching a set for such members at each turn would be quadratic. Instead a choice marks all the
 * sets that it touches, and stays in them until it is drawn. Every turn thus clears a mark, removes
 * a member or retires a set. */
#include "compress/conflict_sets.h"

#include "core/random.h"
#include "kernels/cpu/sort.h"

struct conflict_set {
    uint32_t *members; /* by their number among the positives */
    uint32_t size;
    bool has_lost;
};

struct conflicts {
    const struct as_bloom_filter *filter;
    const struct as_index_list *positives;
    struct conflict_set *sets; /* one for each bit */
    bool *is_chosen;
    struct as_random random;
};

static bool gather_sets(struct conflicts *all, struct as_pool *pool, struct as_error *err)
{
    const struct as_bloom_filter *filter = all->filter;
    const size_t count = all->positives->count;
    uint32_t places[AS_BLOOM_MAX_HASHES], *room;
    if (!AS_POOL_NEW(pool, all->sets, filter->bits, err) ||
        !AS_POOL_NEW(pool, room, count * filter->hashes, err))
        return false;

    /* A positive may hash to a bit twice, but no set needs room for more than all of them. */
    for (size_t i = 0; i < count; i++) {
        as_bloom_hash(filter, all->positives->at[i], places);
        for (uint32_t j = 0; j < filter->hashes; j++)
            all->sets[places[j]].size += all->sets[places[j]].size < count;
    }
    for (struct conflict_set *set = all->sets; set < all->sets + filter->bits; set++) {
        set->members = room;
        room += set->size;
        set->size = 0;
    }
    for (uint32_t i = 0; i < count; i++) {
        as_bloom_hash(filter, all->positives->at[i], places);
        for (uint32_t j = 0; j < filter->hashes; j++) {
            struct conflict_set *set = &all->sets[places[j]];
            if (set->size == 0 || set->members[set->size - 1] != i)
                set->members[set->size++] = i;
        }
    }
    return true;
}

/* The bits of the sets that have members, by size and then by bit. */
static bool order_sets(const struct conflicts *all, as_entry **order, size_t *count,
                       struct as_pool *pool, struct as_error *err)
{
    uint32_t largest = 0;
    *count = 0;
    for (uint32_t bit = 0; bit < all->filter->bits; bit++) {
        *count += all->sets[bit].size > 0;
        largest = AS_MAX(largest, all->sets[bit].size);
    }
    if (!AS_POOL_NEW(pool, *order, 2 * *count + 1, err))
        return false;
    for (uint32_t bit = 0, listed = 0; bit < all->filter->bits; bit++) {
        (*order)[listed] = as_make_entry(all->sets[bit].size, bit);
        listed += all->sets[bit].size > 0;
    }
    *order = as_sort_entries(*order, *order + *count, *count, 1, largest + 1);
    return true;
}

/* Says whether the set chose a member. */
static bool take_turn(struct conflicts *all, struct conflict_set *set)
{
    bool has_chosen = false;
    while (!set->has_lost && set->size > 0) {
        uint32_t *drawn = &set->members[as_random_below(&all->random, set->size)];
        const uint32_t member = *drawn;
        *drawn = set->members[--set->size];
        if (all->is_chosen[member])
            continue;

        uint32_t places[AS_BLOOM_MAX_HASHES];
        as_bloom_hash(all->filter, all->positives->at[member], places);
        for (uint32_t j = 0; j < all->filter->hashes; j++)
            all->sets[places[j]].has_lost = true; /* this set too, which ends the loop */
        has_chosen = all->is_chosen[member] = true;
    }
    set->has_lost = false;
    return has_chosen;
}

bool as_conflict_sets_choose(const struct as_bloom_filter *filter, uint32_t seed, uint32_t wanted,
                         struct as_index_list *positives, struct as_pool *pool, struct as_error *err)
{
    struct conflicts all = {filter, positives, .random = as_random_stream(seed, "conflicts")};
    as_entry *order;
    size_t nsets;
    if (!AS_POOL_NEW(pool, all.is_chosen, positives->count, err) || !gather_sets(&all, pool, err) ||
        !order_sets(&all, &order, &nsets, pool, err))
        return false;

    for (size_t chosen = 0, remaining; chosen < wanted && nsets > 0; nsets = remaining) {
        remaining = 0;
        for (size_t i = 0; i < nsets && chosen < wanted; i++) {
            struct conflict_set *set = &all.sets[(uint32_t)order[i]];
            chosen += take_turn(&all, set);
            order[remaining] = order[i];
            remaining += set->size > 0;
        }
    }

    size_t kept = 0;
    for (size_t i = 0; i < positives->count; i++) {
        positives->at[kept] = positives->at[i];
        kept += all.is_chosen[i];
    }
    positives->count = kept;
    return true;
}
