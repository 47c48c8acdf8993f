/* A hash table that numbers distinct keys 0, 1, 2, ... in order of insertion. Keys are 64-bit
 * hashes, and equal hashes count as equal items. A zeroed index is empty. */
#ifndef AS_CORE_HASH_INDEX_H
#define AS_CORE_HASH_INDEX_H

#include "core/error.h"

struct as_hash_index {
    struct as_hash_index_slot *slots;
    size_t count, nslots;
};

/* Sets *number to the key's number. A new key gets the next one, which is the old `count`. */
bool as_hash_index_put(struct as_hash_index *index, uint64_t key, uint32_t *number,
                       struct as_error *err);
/* Returns false if the key is absent. */
bool as_hash_index_get(const struct as_hash_index *index, uint64_t key, uint32_t *number);
void as_hash_index_free(struct as_hash_index *index);

#endif
