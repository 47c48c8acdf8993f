/* The probability that each row of a table is looked up. Unlike bins, it is independent of the
 * batch size. Rows are grouped into classes of equal probability, hottest first. */
#ifndef AS_SHARDING_DATASET_POPULARITY_H
#define AS_SHARDING_DATASET_POPULARITY_H

#include "sharding/plan/task.h"

#define AS_MAX_POPULARITY_CLASSES 160

struct as_popularity {
    size_t nclasses;
    struct as_popularity_class {
        int64_t rows; /* at least 1; their sum is at most the table's rows */
        double share; /* of all lookups */
    } classes[AS_MAX_POPULARITY_CLASSES];
};

/* Fits the distribution that best explains a feature's bins at the batch size at which they were
 * counted. A feature without bins is uniform. `rows` must be at least 1. */
void as_popularity_fit(struct as_popularity *popularity, const struct as_feature *feature,
                       int64_t rows);

/* Zipf-Mandelbrot: the row of rank r, from 1, has a probability proportional to (r +
 * shift)^-exponent. */
void as_popularity_zipf(struct as_popularity *popularity, int64_t rows, double exponent,
                        double shift);

/* The expected number of distinct ids in each bin, among this many lookups. */
void as_popularity_expected_bins(const struct as_popularity *popularity, double lookups,
                                 double distinct[AS_BINS]);

#endif
