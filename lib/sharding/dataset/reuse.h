/* Converts the fractions in a feature's bins back to whole numbers of ids. */
#ifndef AS_SHARDING_DATASET_REUSE_H
#define AS_SHARDING_DATASET_REUSE_H

#include "sharding/plan/task.h"

/* For each bin, the number of distinct ids and the total number of their lookups. */
struct as_reuse {
    int64_t distinct[AS_BINS], lookups[AS_BINS];
};

/* Finds counts for a batch with exactly `lookups` ids, at most `rows` of them distinct, and these
 * bins. Bins that were counted from a real batch are reproduced exactly, and others as closely as
 * integers allow. If the three arguments contradict each other, the bins are what changes. None of
 * them may be zero. */
struct as_reuse as_reuse_fit(const double bins[AS_BINS], int64_t rows, int64_t lookups);

static inline double as_reuse_lookups(const struct as_reuse *reuse)
{
    double total = 0;
    for (int k = 0; k < AS_BINS; k++)
        total += (double)reuse->lookups[k];
    return total;
}

#endif
