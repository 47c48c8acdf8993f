/* Counts bag lengths in buckets that keep the top four bits of a length. */
#include "sharding/dataset/length_histogram.h"

void as_length_histogram_add(struct as_length_histogram *histogram, uint32_t length)
{
    const uint32_t dropped_bits = length < 16 ? 0 : 28 - (uint32_t)__builtin_clz(length),
                   bucket = 8 * dropped_bits + (length >> dropped_bits);
    histogram->buckets[bucket].bags++;
    histogram->buckets[bucket].longest = AS_MAX(histogram->buckets[bucket].longest, length);
}

int64_t as_length_histogram_max_ids(const struct as_length_histogram *histogram, int64_t bags,
                                    int64_t repeats)
{
    int64_t ids = 0;
    for (size_t bucket = AS_COUNT(histogram->buckets); bucket-- > 0;) {
        int64_t taken = AS_MIN(bags, histogram->buckets[bucket].bags * repeats);
        ids += taken * histogram->buckets[bucket].longest;
        bags -= taken;
    }
    return ids;
}
