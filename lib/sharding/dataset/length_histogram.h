/* How long a feature's bags are, in enough detail to bound the ids of any choice of them. */
#ifndef AS_SHARDING_DATASET_LENGTH_HISTOGRAM_H
#define AS_SHARDING_DATASET_LENGTH_HISTOGRAM_H

#include "core/base.h"

/* Zeroed, it has seen none. Lengths below 16 have a class each, and then there are eight classes to
 * a doubling. */
struct as_length_histogram {
    struct {
        int64_t bags, longest;
    } classes[16 + 8 * 28];
};

void as_length_histogram_add(struct as_length_histogram *lengths, uint32_t length);

/* A bound on the ids in that many of the bags, when each may be taken `times` times. It is exact
 * for short bags, and at most an eighth over for long ones. */
int64_t as_length_histogram_max_ids(const struct as_length_histogram *lengths, int64_t bags, int64_t times);

#endif
