/* The fixture for dense operations: their matrices in a backend's buffer, with guard bytes between
 * them and in their strides' gaps, and a copy of it all on the host. All the pointers that it takes
 * and returns are the backend's.
 *
 *     dense_reset();
 *     struct as_matrix x = dense_matrix(...);
 *     dense_upload(), dense.ops->..., dense_download();
 *     expect(x, r, c, a function of before(x, r, c), ...);
 *     dense_check_rest();
 */
#ifndef AS_TESTS_KERNELS_DENSE_FIXTURE_H
#define AS_TESTS_KERNELS_DENSE_FIXTURE_H

#include "kernels/dense.h"
#include "tests/check.h"

/* The operations under test, on the same kind of device as `backend`. */
extern struct as_dense dense;

/* If they cannot be opened, their cases are reported as not run. */
void dense_fixture_open(const struct as_backend *backend);
void dense_fixture_close(void);

void dense_reset(void);
/* Contiguous, with values drawn from [low, high]. */
struct as_matrix dense_array(enum as_dtype dtype, int64_t rows, int64_t cols, double low,
                             double high);
/* With values from [-1, 1], and at random a wider stride or a misaligned address. */
struct as_matrix dense_matrix(enum as_dtype dtype, int64_t rows, int64_t cols);
/* A copy of the host's bytes. */
void *dense_bytes(const void *data, size_t bytes);
/* An output buffer, which starts out filled like the guards. */
void *dense_output(size_t bytes);
void set(struct as_matrix m, int64_t r, int64_t c, double value);

void dense_upload(void);
void dense_download(void);

/* An element as it was uploaded, and as it was downloaded. */
double before(struct as_matrix m, int64_t r, int64_t c);
double after(struct as_matrix m, int64_t r, int64_t c);

/* The next three allow the bytes that they return or check to have changed. dense_check_rest then
 * checks that no others have. */
const void *dense_result(const void *data, size_t bytes);
/* The tolerance is the rounding error of m's type, plus that of an fp32 sum of terms whose
 * magnitudes add up to `size`. A value that is NaN, infinite or too large for the type must come
 * out NaN or infinite. */
void expect(struct as_matrix m, int64_t r, int64_t c, double value, double size);
void expect_within(struct as_matrix m, int64_t r, int64_t c, double value, double tolerance);
void dense_check_rest(void);

/* The unit in the last place of a type near this value, or up to twice that. */
double ulp(enum as_dtype dtype, double value);

#define FOR_DTYPES(dtype) for (enum as_dtype dtype = AS_FP16; (dtype) <= AS_BF16; (dtype)++)
#define FOR_ELEMENTS(m, r, c)                                                                      \
    for (int64_t r = 0; (r) < (m).rows; (r)++)                                                     \
        for (int64_t c = 0; (c) < (m).cols; (c)++)

#endif
