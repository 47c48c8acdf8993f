/* Hashes indices, and scans a tensor's index range for a Bloom filter's positives.
 *
 * The sender and the receiver both test every index of the tensor, so the scan dominates the
 * codec's time. It takes a block of candidates, tests them with one hash at a time, and compacts
 * the survivors after each. Half of the filter's bits are set, so each test halves the block,
 * and the scan averages two hashes per index however many the filter has.
 *
 * A candidate is stored as its key: the first half of MurmurHash3, which does not depend on the
 * seed. That half is invertible, so the indices need not be stored beside the keys. */
#include "compress/bloom_filter.h"

#include "kernels/backend.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { BLOCK = 2048 }; /* a block's keys and slots fit in the L1 cache */

/* These are macros so that they work on scalars and vectors. The last two modify x in place. */
#define ROTATE(x, by) ((x) << (by) | (x) >> (32 - (by)))
#define TO_KEY(x) ((x) *= 0xcc9e2d51U, (x) = ROTATE(x, 15) * 0x1b873593U, (x) = ROTATE(x, 13))
#define TO_HASH(x, seed)                                                                           \
    ((x) = (((x) ^ ROTATE(seed, 13)) * 5 + 0xe6546b64U) ^ 4,                                       \
     (x) = ((x) ^ (x) >> 16) * 0x85ebca6bU, (x) = ((x) ^ (x) >> 13) * 0xc2b2ae35U,                 \
     (x) ^= (x) >> 16)

/* Inverts TO_KEY. The factors are the inverses of TO_KEY's factors modulo 2^32. */
static uint32_t index_of(uint32_t key)
{
    key = ROTATE(key, 32 - 13) * 0x56ed309bU;
    return ROTATE(key, 32 - 15) * 0xdee13bb1U;
}

void as_bloom_hash(const struct as_bloom_filter *filter, uint32_t index,
                   uint32_t slots[AS_BLOOM_MAX_HASHES])
{
    const uint32_t bits = filter->bits, hashes = filter->hashes;
    TO_KEY(index);
    for (uint32_t seed = 0; seed < hashes; seed++) {
        uint32_t hash = index;
        TO_HASH(hash, seed);
        slots[seed] = hash % bits;
    }
}

/* The candidates of one block.
 *
 * The scan computes hash % bits without a division. The top half of (hash * reciprocal) is the
 * quotient or one less, so the resulting remainder r is either correct or too large by `bits`.
 * In unsigned arithmetic, the correct one is min(r, r - bits). */
struct scan_block {
    _Alignas(64) uint32_t keys[BLOCK], slots[BLOCK];
    const uint32_t *words;
    uint32_t bits, reciprocal;
    uint64_t compaction[256]; /* for each 8-bit mask, the numbers of its set bits, one per byte */
};

struct as_bloom_scanner {
    const char *isa;
    /* `fill` stores the keys of `count` indices from `first`. `test` keeps the keys whose bit is
     * set under hash `seed`, and returns their number. Both may write up to the end of a vector. */
    void (*fill)(struct scan_block *, uint32_t first, size_t count);
    size_t (*test)(struct scan_block *, uint32_t seed, size_t count);
};

static void fill_portable(struct scan_block *block, uint32_t first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t key = first++;
        block->keys[i] = TO_KEY(key);
    }
}

static size_t test_portable(struct scan_block *block, uint32_t seed, size_t count)
{
    const uint32_t bits = block->bits, reciprocal = block->reciprocal;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t hash = block->keys[i];
        TO_HASH(hash, seed);
        hash -= (uint32_t)((uint64_t)hash * reciprocal >> 32) * bits;
        block->slots[i] = AS_MIN(hash, hash - bits);
    }
    for (size_t i = 0; i < count; i++) {
        block->keys[kept] = block->keys[i];
        kept += block->words[block->slots[i] / 32] >> block->slots[i] % 32 & 1;
    }
    return kept;
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,popcnt")))
#define AVX512 __attribute__((target("avx512f,popcnt")))
typedef uint32_t words8 __attribute__((vector_size(32), may_alias));
typedef uint32_t words16 __attribute__((vector_size(64), may_alias));

AVX2 static void fill_avx2(struct scan_block *block, uint32_t first, size_t count)
{
    words8 index = first + (words8){0, 1, 2, 3, 4, 5, 6, 7};
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += 8, index += 8) {
        words8 key = index;
        *(words8 *)(block->keys + i) = TO_KEY(key);
    }
}

/* On AMD's Zen, this is faster than the gather instruction. */
AVX2 static inline words8 gather_avx2(const uint32_t *words, const uint32_t *offsets)
{
#define WORD(lane) _mm256_set1_epi32((int)words[offsets[lane]])
#define PAIR(lane) _mm256_blend_epi32(WORD(lane), WORD((lane) + 1), 0xaa)
    return (words8)_mm256_blend_epi32(_mm256_blend_epi32(PAIR(0), PAIR(2), 0xcc),
                                      _mm256_blend_epi32(PAIR(4), PAIR(6), 0xcc), 0xf0);
}

/* Four short loops pipeline better than one long one: hash, modulo, test and compact. */
AVX2 static size_t test_avx2(struct scan_block *block, uint32_t seed, size_t count)
{
    const __m256i reciprocal = _mm256_set1_epi32((int)block->reciprocal);
    const uint32_t bits = block->bits, *words = block->words;
    const size_t vectors = AS_CEIL_DIV(count, 8);
    words8 *keys = (words8 *)block->keys, *slots = (words8 *)block->slots, shifts[BLOCK / 8];
    unsigned hits[BLOCK / 8], hit = 0;
    size_t kept = 0;

#pragma GCC unroll 4
    for (size_t i = 0; i < vectors; i++) {
        words8 hash = keys[i];
        slots[i] = TO_HASH(hash, seed);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < vectors; i++) {
        const __m256i hash = (__m256i)slots[i], even = _mm256_mul_epu32(hash, reciprocal);
        const __m256i odd = _mm256_mul_epu32(_mm256_shuffle_epi32(hash, 0xf5), reciprocal);
        const __m256i quotient = _mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xf5), odd, 0xaa);
        const words8 remainder = slots[i] - (words8)quotient * bits;
        const words8 slot =
            (words8)_mm256_min_epu32((__m256i)remainder, (__m256i)(remainder - bits));
        slots[i] = slot / 32;
        shifts[i] = ~slot & 31;
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < vectors; i++) {
        const words8 word = gather_avx2(words, block->slots + 8 * i);
        hits[i] = (unsigned)_mm256_movemask_ps((__m256)(word << shifts[i]));
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < vectors; i++) {
        hit = hits[i];
        const __m256i lanes =
            _mm256_cvtepu8_epi32(_mm_loadl_epi64((void *)&block->compaction[hit]));
        _mm256_storeu_si256((void *)(block->keys + kept),
                            _mm256_permutevar8x32_epi32((__m256i)keys[i], lanes));
        kept += (size_t)__builtin_popcount(hit);
    }
    return kept -
           (size_t)__builtin_popcount(hit >> (count + 8 - 8 * vectors)); /* without the padding */
}

AVX512 static void fill_avx512(struct scan_block *block, uint32_t first, size_t count)
{
    words16 index = first + (words16){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (size_t i = 0; i < count; i += 16, index += 16) {
        words16 key = index;
        *(words16 *)(block->keys + i) = TO_KEY(key);
    }
}

AVX512 static size_t test_avx512(struct scan_block *block, uint32_t seed, size_t count)
{
    const __m512i reciprocal = _mm512_set1_epi32((int)block->reciprocal);
    const uint32_t bits = block->bits, *words = block->words;
    const size_t vectors = AS_CEIL_DIV(count, 16);
    words16 *keys = (words16 *)block->keys, *slots = (words16 *)block->slots;
    size_t kept = 0;

    for (size_t i = 0; i < vectors; i++) {
        words16 hash = keys[i];
        TO_HASH(hash, seed);
        const __m512i even = _mm512_mul_epu32((__m512i)hash, reciprocal);
        const __m512i odd = _mm512_mul_epu32(_mm512_srli_epi64((__m512i)hash, 32), reciprocal);
        hash -= (words16)_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 32), odd) * bits;
        slots[i] = (words16)_mm512_min_epu32((__m512i)hash, (__m512i)(hash - bits));
    }
    for (size_t i = 0; i < vectors; i++) {
        const __m512i word = _mm512_i32gather_epi32((__m512i)(slots[i] / 32), words, 4);
        const __mmask16 present = (__mmask16)((1U << AS_MIN(count - 16 * i, 16)) - 1);
        const __mmask16 hit =
            _mm512_mask_test_epi32_mask(present, word, (__m512i)(1U << (slots[i] & 31)));
        _mm512_storeu_si512(block->keys + kept, _mm512_maskz_compress_epi32(hit, (__m512i)keys[i]));
        kept += (size_t)__builtin_popcount(hit);
    }
    return kept;
}
#endif

const struct as_bloom_scanner *as_bloom_scanner_choose(struct as_error *err)
{
    static const struct as_bloom_scanner scanners[] = {
        {.isa = "portable", .fill = fill_portable, .test = test_portable},
#ifdef __x86_64__
        {.isa = "avx2", .fill = fill_avx2, .test = test_avx2},
        {.isa = "avx512", .fill = fill_avx512, .test = test_avx512},
#endif
    };
    const char *isa = as_cpu_isa_name(err);
    if (!isa)
        return NULL;
    size_t i = AS_COUNT(scanners) - 1;
    while (i > 0 && strcmp(scanners[i].isa, isa) != 0)
        i--;
    return &scanners[i];
}

bool as_bloom_scan(const struct as_bloom_scanner *scanner, const struct as_bloom_filter *filter,
                   uint32_t elements, uint32_t limit, struct as_index_list *positives,
                   struct as_error *err)
{
    struct scan_block block;
    block.words = filter->words;
    block.bits = filter->bits;
    block.reciprocal = UINT32_MAX / filter->bits;
    block.compaction[0] = 0;
    for (unsigned byte = 1; byte < AS_COUNT(block.compaction); byte++)
        block.compaction[byte] =
            block.compaction[byte & (byte - 1)] << 8 | (unsigned)__builtin_ctz(byte);

    positives->count = 0;
    for (uint32_t first = 0; first < elements && positives->count < limit; first += BLOCK) {
        size_t count = AS_MIN(elements - first, (uint32_t)BLOCK);
        scanner->fill(&block, first, count);
        for (uint32_t seed = 0; seed < filter->hashes && count > 0; seed++)
            count = scanner->test(&block, seed, count);

        count = AS_MIN(count, limit - positives->count);
        uint32_t *items = as_grow(positives->items, &positives->capacity, positives->count + count,
                                  sizeof *items, err);
        if (!items)
            return false;
        for (size_t i = 0; i < count; i++)
            items[positives->count + i] = index_of(block.keys[i]);
        positives->items = items;
        positives->count += count;
    }
    return true;
}
