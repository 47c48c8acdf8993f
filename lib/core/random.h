/* Seeded random numbers (SplitMix64) and the hashes that derive seeds. Stored vocabularies and
 * every seeded result depend on these exact functions, so they never change. */
#ifndef AS_CORE_RANDOM_H
#define AS_CORE_RANDOM_H

#include "core/core.h"

#define AS_GOLDEN_GAMMA 0x9e3779b97f4a7c15U

/* A bijection in which every input bit affects every output bit. */
static inline uint64_t as_mix(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

/* Each of these folds one more value into a hash. */
static inline uint64_t as_hash(uint64_t hash, uint64_t value)
{
    return as_mix(as_mix(hash + AS_GOLDEN_GAMMA) ^ value);
}
uint64_t as_hash_real(uint64_t hash, double value);
uint64_t as_hash_string(uint64_t hash, const char *string); /* NULL is allowed */

/* 64-bit FNV-1a, then as_mix. */
uint64_t as_hash_bytes(const void *bytes, size_t length);

struct as_random {
    uint64_t state;
};

/* Returns the generator for one purpose. Streams with different names or seeds are independent. */
struct as_random as_random_stream(uint64_t seed, const char *purpose);

static inline uint64_t as_random_next(struct as_random *random)
{
    return as_mix(random->state += AS_GOLDEN_GAMMA);
}

/* Uniform in [0, bound), up to a bias of bound / 2^64. */
static inline uint64_t as_random_below(struct as_random *random, uint64_t bound)
{
    return (uint64_t)(__extension__(unsigned __int128) as_random_next(random) * bound >> 64);
}

/* Uniform in [0, 1). */
static inline double as_random_real(struct as_random *random)
{
    return (double)(as_random_next(random) >> 11) * 0x1p-53;
}

double as_random_normal(struct as_random *random);

/* A partial Fisher-Yates shuffle: moves a uniform sample of `wanted` items to the front. */
void as_random_sample(struct as_random *random, uint32_t *items, size_t count, size_t wanted);

/* A pseudo-random permutation of [0, count) in constant memory. It is a Feistel network over the
 * row and column of a number in a nearly square grid. A result of `count` or more is permuted again
 * (cycle walking). */
struct as_shuffle {
    uint64_t count, height, width, key;
};

struct as_shuffle as_shuffle_make(uint64_t count, uint64_t key); /* count is 1 to 2^62 */

static inline uint64_t as_shuffle_at(const struct as_shuffle *shuffle, uint64_t x)
{
    const uint64_t height = shuffle->height, width = shuffle->width;
    uint64_t row = x / width, column = x % width;
    do {
        for (uint64_t round = 0; round < 4; round += 2) {
            row +=
                as_random_below(&(struct as_random){shuffle->key ^ (column << 2 | round)}, height);
            row -= row >= height ? height : 0;
            column +=
                as_random_below(&(struct as_random){shuffle->key ^ (row << 2 | round | 1)}, width);
            column -= column >= width ? width : 0;
        }
        x = row * width + column;
    } while (x >= shuffle->count);
    return x;
}

#endif
