/* Numbers distinct keys 0, 1, 2 and on, in the order that they are first met. Keys are 64-bit
 * hashes, and stand for what was hashed. A zeroed index is empty. */
#ifndef AS_CORE_HASH_INDEX_H
#define AS_CORE_HASH_INDEX_H

#include "core/error.h"

struct as_hash_index {
    struct as_hash_index_slot *slots;
    size_t count, nslots;
};

/* A new key gets the number `count`, which then grows. */
bool as_hash_index_put(struct as_hash_index *index, uint64_t key, uint32_t *number, struct as_error *err);
/* Whether the key has a number. */
bool as_hash_index_get(const struct as_hash_index *index, uint64_t key, uint32_t *number);
void as_hash_index_free(struct as_hash_index *index);

#endif
