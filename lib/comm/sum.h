/* The arithmetic of a sum over ranks. */
#ifndef AS_COMM_SUM_H
#define AS_COMM_SUM_H

#include "kernels/embedding_bags.h"

/* One array from each of two or more ranks. Rank r's lies at others + r * stride, but for this
 * rank's own. */
struct as_sum_inputs {
    char *own;
    const char *others;
    size_t stride, bytes;
    int rank, ranks;
};

/* Leaves the sums in `own`. They are taken in the order of the ranks, in at least fp32, and rounded
 * once, so they do not depend on which rank adds or on how an array was cut. */
typedef void as_sum_fn(const struct as_sum_inputs *terms);

as_sum_fn *as_sum_fn_for(enum as_dtype dtype);
as_sum_fn as_sum_doubles;

#endif
