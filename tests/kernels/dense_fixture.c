/* Allocates a dense case's matrices, copies them to and from the backend, and compares the
 * results. */
#include "dense_fixture.h"

#include "kernels/scalar.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

enum { BYTES = 8 * AS_MIB, GUARD = 256, POISON = 0xff }; /* in every type, poison is NaN */

struct as_dense dense;

static struct as_error open_error;
static struct as_buffer memory;
static struct as_bump_allocator allocator;
static _Alignas(AS_ALIGNMENT) char uploaded[BYTES], downloaded[BYTES];

void dense_fixture_open(const struct as_backend *backend)
{
    const bool is_host = as_backend_is_host(backend);
    if (is_host)
        setenv("AS_CPU_ISA", backend->kernels, true);
    if (!(is_host ? as_dense_open_cpu(&dense, &open_error)
                  : as_dense_open_cuda(&dense, 0, &open_error)) ||
        !as_buffer_allocate(dense.backend, &memory, BYTES, &open_error))
        as_dense_close(&dense);
}

void dense_fixture_close(void)
{
    as_buffer_free(dense.backend, &memory);
    as_dense_close(&dense);
}

/* A missing BLAS library skips the test. Any other error fails it. */
static _Noreturn void skip_or_fail(const struct as_error *why)
{
    char reason[sizeof why->message + 16];
    CHECK_THAT(strstr(why->message, "cannot load"), "%s", why->message);
    snprintf(reason, sizeof reason, "not run: %s", why->message);
    check_skip(reason);
}

static size_t offset_of(const void *data)
{
    return (size_t)((const char *)data - allocator.base);
}

static char *carve_guarded(size_t bytes)
{
    char *data = as_bump_alloc(&allocator, bytes + GUARD, 1);
    CHECK(allocator.used <= BYTES);
    memset(uploaded + offset_of(data), POISON, allocator.used - offset_of(data));
    return data;
}

void dense_reset(void)
{
    if (!dense.ops)
        skip_or_fail(&open_error);
    allocator = (struct as_bump_allocator){.base = memory.data};
    carve_guarded(0);
}

static struct as_matrix randomize(struct as_matrix m, double low, double high)
{
    FOR_ELEMENTS (m, r, c)
        set(m, r, c, low + (high - low) * as_random_real(&rng));
    return m;
}

struct as_matrix dense_array(enum as_dtype dtype, int64_t rows, int64_t cols, double low,
                             double high)
{
    const char *data = carve_guarded((size_t)(rows * cols) * as_dtype_bytes(dtype));
    return randomize(as_matrix_at(data, dtype, rows, cols), low, high);
}

struct as_matrix dense_matrix(enum as_dtype dtype, int64_t rows, int64_t cols)
{
    static const struct {
        int64_t lead, gap;
    } layouts[] = {{0, 0}, {0, 0}, {0, 8}, {4, 4}, {1, 3}, {0, 1}, {1, 0}};
    const int64_t pick = random_in(0, AS_COUNT(layouts) - 1), stride = cols + layouts[pick].gap;
    const char *data =
        carve_guarded((size_t)(rows * stride + layouts[pick].lead) * as_dtype_bytes(dtype));
    const struct as_matrix whole = as_matrix_at(data, dtype, rows, stride);
    return randomize(as_submatrix(whole, 0, layouts[pick].lead, rows, cols), -1, 1);
}

void *dense_bytes(const void *data, size_t bytes)
{
    char *copy = carve_guarded(bytes);
    memcpy(uploaded + offset_of(copy), data, bytes);
    return copy;
}

void *dense_output(size_t bytes)
{
    return carve_guarded(bytes);
}

void set(struct as_matrix m, int64_t r, int64_t c, double value)
{
    as_store_element(uploaded + offset_of(m.data), (size_t)(r * m.stride + c), (float)value,
                     m.dtype);
}

void dense_upload(void)
{
    CHECK_OK(
        dense.backend->ops->upload(dense.backend, memory.data, uploaded, allocator.used, &err));
}

void dense_download(void)
{
    if (!dense.ops->wait(&dense, &err))
        skip_or_fail(&err);
    CHECK_OK(
        dense.backend->ops->download(dense.backend, downloaded, memory.data, allocator.used, &err));
}

double before(struct as_matrix m, int64_t r, int64_t c)
{
    return as_load_element(uploaded + offset_of(m.data), (size_t)(r * m.stride + c), m.dtype);
}

double after(struct as_matrix m, int64_t r, int64_t c)
{
    return as_load_element(downloaded + offset_of(m.data), (size_t)(r * m.stride + c), m.dtype);
}

const void *dense_result(const void *data, size_t bytes)
{
    return memcpy(uploaded + offset_of(data), downloaded + offset_of(data), bytes);
}

double ulp(enum as_dtype dtype, double value)
{
    return dtype == AS_FP16 ? fmax(fabs(value), 0x1p-14) * 0x1p-10
                            : fabs(value) * (dtype == AS_BF16 ? 0x1p-7 : 0x1p-23);
}

void expect_within(struct as_matrix m, int64_t r, int64_t c, double value, double tolerance)
{
    const double actual = after(m, r, c), limit = m.dtype == AS_FP16 ? 65520 : FLT_MAX;
    CHECK_THAT(fabs(value) < limit ? fabs(actual - value) <= tolerance
               : isnan(value)      ? isnan(actual)
                                   : actual == copysign(INFINITY, value),
               "[%" PRId64 "][%" PRId64 "] of %" PRId64 " x %" PRId64
               " of type %d is %.9g, not %.9g within %.3g",
               r, c, m.rows, m.cols, (int)m.dtype, actual, value, tolerance);
    dense_result(as_submatrix(m, r, c, 1, 1).data, as_dtype_bytes(m.dtype));
}

void expect(struct as_matrix m, int64_t r, int64_t c, double value, double size)
{
    expect_within(m, r, c, value, ulp(m.dtype, value) / 2 + 2e-6 * size);
}

void dense_check_rest(void)
{
    CHECK_THAT(memcmp(uploaded, downloaded, allocator.used) == 0,
               "memory changed that should not have");
}
