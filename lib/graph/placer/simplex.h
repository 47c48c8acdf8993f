/* Linear programs, solved by CLP, which is loaded when first needed. */
#ifndef AS_GRAPH_PLACER_SIMPLEX_H
#define AS_GRAPH_PLACER_SIMPLEX_H

#include "core/error.h"

/* Minimise costs . x, where 0 <= x <= most and each row's sum is at least its `least`. The matrix
 * lies by columns: column c has the entries from starts[c] up to starts[c + 1]. */
struct as_linear_program {
    int ncolumns, nrows, nentries;
    int *starts, *rows;
    double *values, *most, *costs, *least;
};

/* Fills a value for each column. Fails with AS_DEVICE if CLP is missing, and with AS_TOO_LARGE if
 * it proves no optimum. */
bool as_simplex(const struct as_linear_program *program, double *x, double *objective,
                struct as_error *err);

#endif
