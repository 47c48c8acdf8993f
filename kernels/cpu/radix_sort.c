/* An LSD radix sort. It sorts only the bits of row - low, so a small range takes few passes. */
#include "kernels/cpu/radix_sort.h"

#include <string.h>

enum { MAX_PASSES = 4, WIDEST_DIGIT = 12, NARROW_DIGIT = 8 };

struct radix_digits {
    as_sort_entry base; /* the lowest row, as an entry */
    unsigned bits, passes;
};

static inline size_t digit(struct radix_digits digits, as_sort_entry entry, unsigned pass)
{
    return (entry - digits.base) >> (32 + pass * digits.bits) & ((1U << digits.bits) - 1);
}

/* Builds the histograms of all passes in one read. `passes` is a constant at each call. */
static inline __attribute__((always_inline)) void count_digits(struct radix_digits digits,
                                                               const as_sort_entry *entries,
                                                               size_t count, uint32_t *counts,
                                                               const unsigned passes)
{
    for (size_t i = 0; i < count; i++)
        for (unsigned pass = 0; pass < passes; pass++)
            counts[(pass << digits.bits) + digit(digits, entries[i], pass)]++;
}

as_sort_entry *as_sort_entries(as_sort_entry *entries, as_sort_entry *spare, size_t count,
                               uint32_t low, uint32_t high)
{
    if (count < 2 || high - low < 2)
        return entries;

    /* Wide digits save a pass, but their larger histograms pay only for many entries. */
    unsigned key_bits = 32 - (unsigned)__builtin_clz(high - low - 1);
    unsigned widest = count >= 1U << WIDEST_DIGIT ? WIDEST_DIGIT : NARROW_DIGIT;
    unsigned passes = AS_CEIL_DIV(key_bits, widest);
    struct radix_digits digits = {
        .base = as_make_entry(low, 0), .bits = AS_CEIL_DIV(key_bits, passes), .passes = passes};

    uint32_t counts[2 << WIDEST_DIGIT]; /* three passes have 11 bits at most, and four have 8 */
    memset(counts, 0, (passes << digits.bits) * sizeof *counts);
    if (passes == 1)
        count_digits(digits, entries, count, counts, 1);
    else if (passes == 2)
        count_digits(digits, entries, count, counts, 2);
    else if (passes == 3)
        count_digits(digits, entries, count, counts, 3);
    else
        count_digits(digits, entries, count, counts, MAX_PASSES);

    for (unsigned pass = 0; pass < passes; pass++) {
        uint32_t *next = counts + (pass << digits.bits);
        for (uint32_t d = 0, start = 0; d < 1U << digits.bits; d++) {
            uint32_t size = next[d];
            next[d] = start;
            start += size;
        }
        for (size_t i = 0; i < count; i++) {
            as_sort_entry *to = &spare[next[digit(digits, entries[i], pass)]++];
            *to = entries[i];
            __builtin_prefetch(to + 8, 0, 2); /* too many streams for the hardware to follow */
        }
        as_sort_entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}
