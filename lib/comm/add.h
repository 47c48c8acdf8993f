/* The arithmetic of a sum over ranks. */
#ifndef AS_COMM_ADD_H
#define AS_COMM_ADD_H

#include "kernels/embedding_bags.h"

/* One array from each of two or more ranks. Rank r's lies at others + r * stride, but for this
 * rank's own. */
struct as_addends {
    char *own;
    const char *others;
    size_t stride, bytes;
    int rank, ranks;
};

/* Leaves the sums in `own`. They are taken in the order of the ranks, in at least fp32, and rounded
 * once, so they do not depend on which rank adds or on how an array was cut. */
typedef void as_adder(const struct as_addends *terms);

as_adder *as_adder_for(enum as_dtype dtype);
as_adder as_add_doubles;

#endif
