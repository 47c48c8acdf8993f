/* Open addressing with linear probing, in a table that is at most half full. */
#include "core/hash_index.h"

#include "core/alloc.h"

#include <stdlib.h>

struct as_hash_index_slot {
    uint64_t key;
    uint32_t ordinal; /* the number plus 1; 0 in an empty slot */
};

static struct as_hash_index_slot *find_slot(const struct as_hash_index *index, uint64_t key)
{
    size_t at = key & (index->nslots - 1);
    while (index->slots[at].ordinal && index->slots[at].key != key)
        at = (at + 1) & (index->nslots - 1);
    return &index->slots[at];
}

static bool rehash(struct as_hash_index *index, struct as_error *err)
{
    struct as_hash_index larger = {.count = index->count, .nslots = AS_MAX(2 * index->nslots, 64)};
    if (index->count > INT32_MAX)
        return as_fail(err, AS_TOO_LARGE, "there are over 2^31 distinct items");
    if (!AS_NEW(larger.slots, larger.nslots, err))
        return false;
    for (size_t i = 0; i < index->nslots; i++)
        if (index->slots[i].ordinal)
            *find_slot(&larger, index->slots[i].key) = index->slots[i];
    free(index->slots);
    *index = larger;
    return true;
}

bool as_hash_index_put(struct as_hash_index *index, uint64_t key, uint32_t *number,
                       struct as_error *err)
{
    if (2 * index->count >= index->nslots && !rehash(index, err))
        return false;
    struct as_hash_index_slot *slot = find_slot(index, key);
    if (!slot->ordinal)
        *slot = (struct as_hash_index_slot){.key = key, .ordinal = (uint32_t)++index->count};
    *number = slot->ordinal - 1;
    return true;
}

bool as_hash_index_get(const struct as_hash_index *index, uint64_t key, uint32_t *number)
{
    const uint32_t ordinal = index->nslots ? find_slot(index, key)->ordinal : 0;
    *number = ordinal - 1;
    return ordinal > 0;
}

void as_hash_index_free(struct as_hash_index *index)
{
    free(index->slots);
    *index = (struct as_hash_index){0};
}
