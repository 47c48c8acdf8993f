/* A slate: the matrices of one dense operation, in a backend's buffer with guard bytes between them
 * and in their strides, and mirrored on the host. All pointers that it gives and takes are the
 * backend's.
 *
 *     slate_clear();
 *     struct as_matrix x = slate_matrix(...);
 *     slate_send(), dense.ops->..., slate_fetch();
 *     expect(x, r, c, a function of was(x, r, c), ...);
 *     slate_check_rest();
 */
#ifndef AS_TESTS_KERNELS_DENSE_FIXTURE_H
#define AS_TESTS_KERNELS_DENSE_FIXTURE_H

#include "kernels/dense.h"
#include "tests/check.h"

/* The table under test, which is of the same kind as `backend`. */
extern struct as_dense dense;

/* If the table cannot be opened, its cases are reported as not run. */
void slate_open(const struct as_backend *backend);
void slate_close(void);

void slate_clear(void);
/* Contiguous, with values drawn from [low, high]. */
struct as_matrix slate_array(enum as_dtype dtype, int64_t rows, int64_t cols, double low,
                             double high);
/* With values from [-1, 1], and by chance a wider stride or an odd address. */
struct as_matrix slate_matrix(enum as_dtype dtype, int64_t rows, int64_t cols);
/* A copy of the host's bytes. */
void *slate_bytes(const void *data, size_t bytes);
/* Bytes for an operation to fill, which start as the guards do. */
void *slate_room(size_t bytes);
void set(struct as_matrix m, int64_t r, int64_t c, double value);

void slate_send(void);
void slate_fetch(void);

/* An element as it was sent, and as it was fetched. */
double was(struct as_matrix m, int64_t r, int64_t c);
double now(struct as_matrix m, int64_t r, int64_t c);

/* These three vouch for what they check, and the last checks that nothing else has changed. */
const void *slate_take(const void *data, size_t bytes);
/* To within the rounding of m's type, and fp32's on terms whose magnitudes add up to `size`. A
 * value that is not finite, or not in m's type, calls for one that is not. */
void expect(struct as_matrix m, int64_t r, int64_t c, double value, double size);
void expect_within(struct as_matrix m, int64_t r, int64_t c, double value, double tolerance);
void slate_check_rest(void);

/* The distance between a type's numbers near this one, or up to twice that. */
double spacing(enum as_dtype dtype, double value);

#define FOR_DTYPES(dtype) for (enum as_dtype dtype = AS_FP16; (dtype) <= AS_BF16; (dtype)++)
#define FOR_ELEMENTS(m, r, c)                                                                      \
    for (int64_t r = 0; (r) < (m).rows; (r)++)                                                     \
        for (int64_t c = 0; (c) < (m).cols; (c)++)

#endif
