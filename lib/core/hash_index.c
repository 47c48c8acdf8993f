#include "core/hash_index.h"

#include "core/alloc.h"

#include <stdlib.h>

struct as_hash_index_slot {
    uint64_t key;
    uint32_t rank; /* the number plus 1; 0 in an empty slot */
};

static struct as_hash_index_slot *find(const struct as_hash_index *index, uint64_t key)
{
    size_t at = key & (index->nslots - 1);
    while (index->slots[at].rank && index->slots[at].key != key)
        at = (at + 1) & (index->nslots - 1);
    return &index->slots[at];
}

static bool enlarge(struct as_hash_index *index, struct as_error *err)
{
    struct as_hash_index larger = {.count = index->count, .nslots = AS_MAX(2 * index->nslots, 64)};
    if (index->count > INT32_MAX)
        return as_fail(err, AS_TOO_LARGE, "there are over 2^31 distinct items");
    if (!AS_NEW(larger.slots, larger.nslots, err))
        return false;
    for (size_t i = 0; i < index->nslots; i++)
        if (index->slots[i].rank)
            *find(&larger, index->slots[i].key) = index->slots[i];
    free(index->slots);
    *index = larger;
    return true;
}

bool as_hash_index_put(struct as_hash_index *index, uint64_t key, uint32_t *number, struct as_error *err)
{
    if (2 * index->count >= index->nslots && !enlarge(index, err))
        return false;
    struct as_hash_index_slot *slot = find(index, key);
    if (!slot->rank)
        *slot = (struct as_hash_index_slot){key, (uint32_t)++index->count};
    *number = slot->rank - 1;
    return true;
}

bool as_hash_index_get(const struct as_hash_index *index, uint64_t key, uint32_t *number)
{
    const uint32_t rank = index->nslots ? find(index, key)->rank : 0;
    *number = rank - 1;
    return rank > 0;
}

void as_hash_index_free(struct as_hash_index *index)
{
    free(index->slots);
    *index = (struct as_hash_index){0};
}
