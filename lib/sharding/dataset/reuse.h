/* From the shares in a feature's bins back to whole numbers of ids. */
#ifndef AS_SHARDING_DATASET_REUSE_H
#define AS_SHARDING_DATASET_REUSE_H

#include "sharding/plan/task.h"

/* For each bin, how many distinct ids it has, and how often they occur in all. */
struct as_reuse {
    int64_t distinct[AS_BINS], lookups[AS_BINS];
};

/* A batch with exactly `lookups` ids, at most `rows` of them distinct, and these bins. Bins that
 * were counted from a real batch are met exactly, and others as nearly as whole numbers allow.
 * Where the three contradict each other, the bins give way. None of the three may be zero. */
struct as_reuse as_reuse_fit(const double bins[AS_BINS], int64_t rows, int64_t lookups);

#endif
