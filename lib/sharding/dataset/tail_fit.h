/* Estimates the lookup rates of all of a table's rows, most of which a short trace never shows.
 *
 * as_popularity_fit finds a distribution that reproduces a batch. This fit is for extrapolating to
 * runs that are thousands of times as long, where all depends on the rows that were not seen. */
#ifndef AS_SHARDING_DATASET_TAIL_FIT_H
#define AS_SHARDING_DATASET_TAIL_FIT_H

#include "sharding/dataset/reuse.h"

enum { AS_MAX_RATE_CLASSES = 128 };

struct as_row_counts {
    struct as_reuse reuse;
    /* After a lookup was counted for its row's bin, that row's lookups were not for this fraction
     * of the trace. It is below 1/8. */
    double dead_time;
};

/* Groups of rows with one rate, which is a row's expected number of lookups in the trace. */
struct as_rate_classes {
    size_t count;
    struct as_rate_class {
        double rows, rate;
    } items[AS_MAX_RATE_CLASSES];
};

/* The fewest rows that can plausibly have given these counts. */
double as_least_rows(const struct as_row_counts *counts);

/* The classes may have more than `rows` rows, if the counts call for that, as a scan's do. */
void as_fit_rates(const struct as_row_counts *counts, double rows, struct as_rate_classes *classes);

#endif
