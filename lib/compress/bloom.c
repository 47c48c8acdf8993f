/* Sizes, writes and reads a message's Bloom filter, and applies its policy. */
#include "compress/bloom.h"

#include "compress/conflict_sets.h"
#include "compress/value_codecs.h"

enum { MAX_BITS_PER_INDEX = 47 }; /* ceil(AS_BLOOM_MAX_HASHES / ln 2) */

static bool is_randomized(enum as_bloom_policy policy)
{
    return policy == AS_BLOOM_P1 || policy == AS_BLOOM_P2;
}

bool as_bloom_build(struct as_bloom *bloom, const struct as_encode_args *args,
                    struct as_mem_arena *arena, struct as_error *err)
{
    const struct as_grace_config *grace = args->grace;
    const struct as_sparse_tensor *kept = &args->kept;
    const double fpr = grace->fpr > 0 ? grace->fpr : 0.1 * kept->count / kept->elements;
    const double ideal_hashes = fmin(-log2(fpr), AS_BLOOM_MAX_HASHES);
    struct as_bloom_filter *filter = &bloom->filter;

    *bloom = (struct as_bloom){.policy = grace->policy, .seed = args->shared_seed};
    /* The optimal filter has log2(1 / fpr) hashes, and that many / ln 2 bits per index. */
    filter->hashes = (uint32_t)ceil(ideal_hashes);
    filter->bits = (uint32_t)fmin(ceil(kept->count * ideal_hashes / M_LN2), AS_BLOOM_MAX_BITS);
    if (!AS_ARENA_NEW(arena, filter->words, AS_CEIL_DIV(filter->bits, 32), err))
        return false;
    for (uint32_t i = 0; i < kept->count; i++) {
        uint32_t slots[AS_BLOOM_MAX_HASHES];
        as_bloom_hash(filter, kept->indices[i], slots);
        for (uint32_t j = 0; j < filter->hashes; j++)
            filter->words[slots[j] / 32] |= 1U << slots[j] % 32;
    }
    return true;
}

void as_bloom_write(const struct as_bloom *bloom, struct as_bit_writer *w)
{
    as_put_bits(w, bloom->policy, 3);
    as_put_bits(w, bloom->filter.hashes - 1, 5);
    as_put_varint(w, bloom->filter.bits);
    if (is_randomized(bloom->policy))
        as_put_bits(w, bloom->seed, 32);
    as_put_bytes(w, bloom->filter.words, AS_CEIL_DIV(bloom->filter.bits, 8));
}

bool as_bloom_read(struct as_bloom *bloom, struct as_bit_reader *r, uint32_t count,
                   struct as_mem_arena *arena, struct as_error *err)
{
    const uint32_t policy = as_get_bits(r, 3), hashes = as_get_bits(r, 5) + 1;
    const uint64_t bits = as_get_varint(r);
    if (policy > AS_BLOOM_NAIVE)
        return as_fail(err, AS_BAD_INPUT, "bloom: there is no policy %" PRIu32, policy);
    if (bits == 0 || bits > AS_MIN((uint64_t)count * MAX_BITS_PER_INDEX, AS_BLOOM_MAX_BITS))
        return as_fail(err, AS_BAD_INPUT,
                       "bloom: no filter of %" PRIu32 " indices has %" PRIu64 " bits", count, bits);

    *bloom = (struct as_bloom){.filter = {.bits = (uint32_t)bits, .hashes = hashes},
                               .policy = (enum as_bloom_policy)policy};
    if (is_randomized(bloom->policy))
        bloom->seed = as_get_bits(r, 32);
    if (bits > as_bits_left(r))
        return as_fail(err, AS_BAD_INPUT, "bloom: the filter is cut short");
    if (!AS_ARENA_NEW(arena, bloom->filter.words, AS_CEIL_DIV(bits, 32), err))
        return false;
    as_get_bytes(r, bloom->filter.words, AS_CEIL_DIV(bits, 8));
    return true;
}

static bool choose_uniformly(uint32_t seed, uint32_t wanted, struct as_index_list *positives,
                             struct as_mem_arena *arena, struct as_error *err)
{
    uint32_t *drawn;
    if (!AS_ARENA_NEW(arena, drawn, wanted, err) ||
        !as_random_indices(seed, (uint32_t)positives->count, wanted, drawn, err))
        return false;
    for (uint32_t i = 0; i < wanted; i++)
        positives->items[i] = positives->items[drawn[i]];
    positives->count = wanted;
    return true;
}

bool as_bloom_choose(const struct as_bloom *bloom, const struct as_bloom_scanner *scanner,
                     uint32_t elements, uint32_t wanted, struct as_index_list *chosen,
                     struct as_mem_arena *arena, struct as_error *err)
{
    const bool takes_first = bloom->policy == AS_BLOOM_LEFTMOST || bloom->policy == AS_BLOOM_NAIVE;
    if (!as_bloom_scan(scanner, &bloom->filter, elements, takes_first ? wanted : elements, chosen,
                       err))
        return false;
    if (!is_randomized(bloom->policy) || chosen->count <= wanted)
        return true;
    return bloom->policy == AS_BLOOM_P1
               ? choose_uniformly(bloom->seed, wanted, chosen, arena, err)
               : as_conflict_sets_choose(&bloom->filter, bloom->seed, wanted, chosen, arena, err);
}
