#include "sharding/dataset/length_histogram.h"

void as_length_histogram_add(struct as_length_histogram *lengths, uint32_t length)
{
    const uint32_t dropped = length < 16 ? 0 : 28 - (uint32_t)__builtin_clz(length),
                   c = 8 * dropped + (length >> dropped);
    lengths->classes[c].bags++;
    lengths->classes[c].longest = AS_MAX(lengths->classes[c].longest, length);
}

int64_t as_length_histogram_max_ids(const struct as_length_histogram *lengths, int64_t bags, int64_t times)
{
    int64_t ids = 0;
    for (size_t c = AS_COUNT(lengths->classes); c-- > 0;) {
        int64_t taken = AS_MIN(bags, lengths->classes[c].bags * times);
        ids += taken * lengths->classes[c].longest;
        bags -= taken;
    }
    return ids;
}
