/* How likely each row of a table is to be looked up, in a form that holds at any batch size:
 * classes of equally popular rows, hottest first. */
#ifndef AS_SHARDING_DATASET_POPULARITY_H
#define AS_SHARDING_DATASET_POPULARITY_H

#include "sharding/plan/task.h"

#define AS_MAX_POPULARITY_CLASSES 160

struct as_popularity {
    size_t nclasses;
    struct as_popularity_class {
        int64_t rows; /* at least 1; all classes together have at most the table's */
        double share; /* of all lookups */
    } classes[AS_MAX_POPULARITY_CLASSES];
};

/* The popularity that best explains a feature's bins at the batch that they were counted at.
 * Uniform if it has none. `rows` is at least 1. */
void as_popularity_fit(struct as_popularity *popularity, const struct as_feature *feature,
                       int64_t rows);

/* The row of rank r, from 1, in proportion to (r + flat)^-exponent. */
void as_popularity_zipf(struct as_popularity *popularity, int64_t rows, double exponent,
                        double flat);

/* The expected number of distinct ids in each bin, among this many lookups. */
void as_popularity_expected_bins(const struct as_popularity *popularity, double lookups,
                          double distinct[AS_BINS]);

#endif
