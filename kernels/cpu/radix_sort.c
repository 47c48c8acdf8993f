#include "kernels/cpu/radix_sort.h"

#include <string.h>

enum { MOST_PASSES = 4, WIDEST_DIGIT = 12, NARROW_DIGIT = 8 };

struct digits {
    as_entry base; /* the lowest row, as an entry */
    unsigned bits, passes;
};

static inline size_t digit(struct digits digits, as_entry entry, unsigned pass)
{
    return (entry - digits.base) >> (32 + pass * digits.bits) & ((1U << digits.bits) - 1);
}

/* One reading counts for every pass. `passes` is a constant at each call. */
static inline __attribute__((always_inline)) void count_digits(struct digits digits,
                                                               const as_entry *entries,
                                                               size_t count, uint32_t *counts,
                                                               const unsigned passes)
{
    for (size_t i = 0; i < count; i++)
        for (unsigned pass = 0; pass < passes; pass++)
            counts[(pass << digits.bits) + digit(digits, entries[i], pass)]++;
}

as_entry *as_sort_entries(as_entry *entries, as_entry *spare, size_t count, uint32_t low,
                          uint32_t high)
{
    if (count < 2 || high - low < 2)
        return entries;

    /* Wide digits save a pass, but only many entries repay their counters. */
    unsigned key_bits = 32 - (unsigned)__builtin_clz(high - low - 1);
    unsigned widest = count >= 1U << WIDEST_DIGIT ? WIDEST_DIGIT : NARROW_DIGIT;
    unsigned passes = AS_CEIL_DIV(key_bits, widest);
    struct digits digits = {as_make_entry(low, 0), AS_CEIL_DIV(key_bits, passes), passes};

    uint32_t counts[2 << WIDEST_DIGIT]; /* three passes have 11 bits at most, and four have 8 */
    memset(counts, 0, (passes << digits.bits) * sizeof *counts);
    if (passes == 1)
        count_digits(digits, entries, count, counts, 1);
    else if (passes == 2)
        count_digits(digits, entries, count, counts, 2);
    else if (passes == 3)
        count_digits(digits, entries, count, counts, 3);
    else
        count_digits(digits, entries, count, counts, MOST_PASSES);

    for (unsigned pass = 0; pass < passes; pass++) {
        uint32_t *next = counts + (pass << digits.bits);
        for (uint32_t d = 0, start = 0; d < 1U << digits.bits; d++) {
            uint32_t size = next[d];
            next[d] = start;
            start += size;
        }
        for (size_t i = 0; i < count; i++) {
            as_entry *to = &spare[next[digit(digits, entries[i], pass)]++];
            *to = entries[i];
            __builtin_prefetch(to + 8, 0, 2); /* too many streams for the hardware to follow */
        }
        as_entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}
