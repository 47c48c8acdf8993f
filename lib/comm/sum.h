/* The element-wise sum behind all-reduce and reduce-scatter on the host. */
#ifndef AS_COMM_SUM_H
#define AS_COMM_SUM_H

#include "kernels/embedding_bags.h"

/* One array from each of two or more ranks. This rank's is `own`, and any other rank r's is at
 * others + r * stride. */
struct as_sum_inputs {
    char *own;
    const char *others;
    size_t stride, bytes;
    int rank, ranks;
};

/* Stores the sums in `own`. Terms are added in rank order, in at least fp32, and rounded once, so
 * the result does not depend on which rank adds or on how the array was split. */
typedef void as_sum_fn(const struct as_sum_inputs *terms);

as_sum_fn *as_sum_fn_for(enum as_dtype dtype);
as_sum_fn as_sum_doubles;

#endif
