/* Reference layers as plain loops over doubles, and a finite-difference gradient check on them. */
#ifndef AS_TESTS_LEARNING_REFERENCE_H
#define AS_TESTS_LEARNING_REFERENCE_H

#include "nn/lstm.h"
#include "tests/check.h"

enum { MAX_WIDTH = 256 };

extern struct as_dense dense;

/* The parameters' values as doubles, in the same layout. */
struct reference_weights {
    const struct as_params *params;
    double *values;
};

struct reference_weights weights_of(const struct as_params *params);
void reference_mlp(struct reference_weights w, const struct as_mlp *mlp, const double *x,
                   double *y);
/* One step. `state` is [layers][h, c][hidden]. Returns the top layer's h. */
const double *reference_lstm(struct reference_weights w, const struct as_lstm *lstm,
                             const double *x, double *state);

typedef double loss_function(struct reference_weights w, const void *context);

/* The derivative of the loss by *number, which the loss must read through `w` or `context`. */
double central_difference(double *number, loss_function *loss, struct reference_weights w,
                          const void *context);
/* Compares up to `tries` elements of each tensor's gradient with central differences. Returns
 * the number of tensors with a nonzero gradient. */
size_t check_gradients(struct reference_weights w, loss_function *loss, const void *context,
                       size_t tries);

/* Fills `floats` with normal random values, and returns them as doubles in the test's arena. */
double *fill_normal(float *floats, size_t count);

#endif
