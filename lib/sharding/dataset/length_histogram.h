/* A histogram of a feature's bag lengths, which bounds the number of ids in any batch of them. */
#ifndef AS_SHARDING_DATASET_LENGTH_HISTOGRAM_H
#define AS_SHARDING_DATASET_LENGTH_HISTOGRAM_H

#include "core/core.h"

/* Zero-initialize it. Each length below 16 has its own bucket, and above that there are eight
 * buckets for each power of two. */
struct as_length_histogram {
    struct {
        int64_t bags, longest;
    } buckets[16 + 8 * 28];
};

void as_length_histogram_add(struct as_length_histogram *histogram, uint32_t length);

/* An upper bound on the ids in `bags` bags, if each bag may be chosen up to `repeats` times. It is
 * exact for short bags, and at most 12.5% too high for long ones. */
int64_t as_length_histogram_max_ids(const struct as_length_histogram *histogram, int64_t bags,
                                    int64_t repeats);

#endif
