/* Draws distinct random indices by Floyd's algorithm, which takes one random number per index. A
 * bitmap holds the chosen set, and gives it in ascending order. */
#include "compress/message.h"

#include "core/alloc.h"
#include "core/random.h"

#include <stdlib.h>

bool as_random_indices(uint64_t seed, uint32_t elements, uint32_t count, uint32_t *indices,
                       struct as_error *err)
{
    const size_t words = AS_CEIL_DIV((size_t)elements, 64);
    struct as_random random = as_random_stream(seed, "positions");
    uint64_t *taken;
    if (count > elements)
        return as_fail(err, AS_BAD_INPUT, "cannot draw %" PRIu32 " of %" PRIu32 " indices", count,
                       elements);
    if (!AS_NEW(taken, words, err))
        return false;
    for (uint64_t last = elements - count; last < elements; last++) {
        uint64_t index = as_random_below(&random, last + 1);
        if (taken[index / 64] >> index % 64 & 1)
            index = last;
        taken[index / 64] |= (uint64_t)1 << index % 64;
    }
    for (size_t word = 0; word < words; word++)
        for (uint64_t bits = taken[word]; bits; bits &= bits - 1)
            *indices++ = (uint32_t)(word * 64 + (unsigned)__builtin_ctzll(bits));
    free(taken);
    return true;
}
