/* The optimizers, and what the rest of the code needs to know about each.
 *
 * With g the summed gradient of a row, and t the step's number:
 *   SGD              w -= lr g
 *   row-wise Adagrad v += mean(g^2);  w -= lr g / (sqrt(v) + eps)
 *   Adagrad          v += g^2;        w -= lr g / (sqrt(v) + eps)
 *   Adam             m = b1 m + (1-b1) g;  v = b2 v + (1-b2) g^2;
 *                    w -= lr (m / (1-b1^t)) / (sqrt(v / (1-b2^t)) + eps)
 *
 * Code that depends on the optimizer either reads as_optimizers[optimizer], or uses a switch with
 * no default. So to add one, append a row to AS_OPTIMIZER_TABLE: the build then fails at every
 * switch that needs a case for it. A row of AS_OPTIMIZERS_WITHOUT_KERNELS needs no other C code.
 * The Python package has its own table, in _optimizers.py. */
#ifndef AS_KERNELS_OPTIMIZER_TABLE_H
#define AS_KERNELS_OPTIMIZER_TABLE_H

#include "core/core.h"

enum as_moment_shape { AS_NO_MOMENT, AS_PER_ROW, AS_PER_WEIGHT };

/* The moments are an optimizer's whole state. They are fp32, whatever the weights are. */
struct as_optimizer_info {
    enum as_moment_shape second_moment; /* v */
    bool has_first_moment;              /* m, for each weight */
    bool uses_betas, uses_epsilon;
};

/* A row is the enumerator, the name in records and options, and the as_optimizer_info. */
#define AS_OPTIMIZER_TABLE(ROW)                                                                    \
    ROW(AS_SGD, "sgd", .second_moment = AS_NO_MOMENT)                                              \
    ROW(AS_ROWWISE_ADAGRAD, "rowwise_adagrad", .second_moment = AS_PER_ROW, .uses_epsilon = true)  \
    ROW(AS_ADAM, "adam", .second_moment = AS_PER_WEIGHT, .has_first_moment = true,                 \
        .uses_betas = true, .uses_epsilon = true)                                                  \
    ROW(AS_ADAGRAD, "adagrad", .second_moment = AS_PER_WEIGHT, .uses_epsilon = true)

/* FBGEMM's other optimizers. Plans count their state, but our kernels cannot run them. */
#define AS_OPTIMIZERS_WITHOUT_KERNELS(ROW)                                                         \
    ROW(, "lars_sgd", .has_first_moment = true)                                                    \
    ROW(, "lamb", .second_moment = AS_PER_WEIGHT, .has_first_moment = true)                        \
    ROW(, "partial_rowwise_adam", .second_moment = AS_PER_ROW, .has_first_moment = true)           \
    ROW(, "partial_rowwise_lamb", .second_moment = AS_PER_ROW, .has_first_moment = true)           \
    ROW(, "ensemble_rowwise_adagrad", .second_moment = AS_PER_ROW, .has_first_moment = true)       \
    ROW(, "emainplace_rowwise_adagrad", .second_moment = AS_PER_ROW)                               \
    ROW(, "none", .second_moment = AS_NO_MOMENT)

#define AS_OPTIMIZER_ENUMERATOR(enumerator, name, ...) enumerator,
enum as_optimizer { AS_OPTIMIZER_TABLE(AS_OPTIMIZER_ENUMERATOR) };

/* Both kinds of optimizer index this array, and those with kernels come first. */
#define AS_OPTIMIZER_INFO(enumerator, name, ...) {__VA_ARGS__},
static const struct as_optimizer_info as_optimizers[] = {
    AS_OPTIMIZER_TABLE(AS_OPTIMIZER_INFO) AS_OPTIMIZERS_WITHOUT_KERNELS(AS_OPTIMIZER_INFO)};

/* Lists of choices, which end with NULL: all optimizers, and those with kernels. */
#define AS_OPTIMIZER_NAME(enumerator, name, ...) name,
static const char *const as_optimizer_names[] = {
    AS_OPTIMIZER_TABLE(AS_OPTIMIZER_NAME) AS_OPTIMIZERS_WITHOUT_KERNELS(AS_OPTIMIZER_NAME) NULL};
static const char *const as_kernel_optimizer_names[] = {AS_OPTIMIZER_TABLE(AS_OPTIMIZER_NAME) NULL};

/* If so, the index is an enum as_optimizer. */
static inline bool as_optimizer_has_kernel(unsigned optimizer)
{
    return optimizer < AS_COUNT(as_kernel_optimizer_names) - 1;
}

/* Floats of optimizer state for each row. */
static inline int64_t as_first_moments(unsigned optimizer, int64_t dim)
{
    return as_optimizers[optimizer].has_first_moment ? dim : 0;
}

static inline int64_t as_second_moments(unsigned optimizer, int64_t dim)
{
    const enum as_moment_shape shape = as_optimizers[optimizer].second_moment;
    return shape == AS_PER_WEIGHT ? dim : shape == AS_PER_ROW ? 1 : 0;
}

#endif
