/* DLRM's dot interaction, compiled once for each instruction set.
 *
 * A sample's x is [vectors][dim]. That is too small a GEMM for BLAS, and fits in L1, so these loops
 * take one sample at a time. SIMD lanes map to consecutive columns of `dim`. */
#include "kernels/cpu/dense_simd.h"

/* Forward */

INLINE void fma_four(vec sums[4], const void *x, size_t left, const size_t right[4], size_t at,
                     size_t lanes, const enum as_dtype dtype)
{
    const vec value = load(x, left + at, lanes, dtype);
    UNROLLED
    for (size_t k = 0; k < 4; k++)
        sums[k] = vec_fma(value, load(x, right[k] + at, lanes, dtype), sums[k]);
}

/* The dot products of vector i with vectors j to j + 3, which share the loads of i and one
 * horizontal sum. Results from i on are meaningless, and the caller overwrites them. */
INLINE void dot_four(float dots[4], const void *x, size_t i, size_t j, size_t dim,
                     const enum as_dtype dtype)
{
    const size_t right[4] = {j * dim, (j + 1) * dim, AS_MIN(j + 2, i) * dim,
                             AS_MIN(j + 3, i) * dim};
    vec sums[4] = {0};
    FOR_VECTORS(dim, fma_four(sums, x, i * dim, right, at, lanes, dtype));
    vec_sum4(dots, sums);
}

INLINE void interact_as(struct as_matrix y, struct as_matrix x, size_t vectors,
                        const enum as_dtype dtype)
{
    enum { BATCH = 512 };
    const size_t dim = (size_t)x.cols / vectors;
    float dots[BATCH + 4]; /* buffered, so that they are stored as whole vectors */
    for (int64_t r = 0; r < y.rows; r++) {
        size_t stored = 0, buffered = 0;
        for (size_t i = 1; i < vectors; i++) {
            for (size_t j = 0; j < i; j += 4) {
                dot_four(dots + buffered, row_of(x, r, dtype), i, j, dim, dtype);
                buffered += AS_MIN(i - j, 4);
                if (buffered < BATCH && stored + buffered < (size_t)y.cols)
                    continue;
                FOR_VECTORS(buffered, store(row_of(y, r, dtype), stored + at,
                                            load_f32(dots + at, lanes), lanes, dtype));
                stored += buffered;
                buffered = 0;
            }
        }
    }
}

void ISA(as_cpu_interact)(const struct as_dense *dense, struct as_matrix y, struct as_matrix x,
                          int vectors)
{
    (void)dense;
    if (vectors > 1)
        DISPATCH_DTYPE(x.dtype, interact_as, y, x, (size_t)vectors);
}

/* Backward: dx[i] is the sum over j != i of dy[pair(i, j)] * x[j]. */

struct interaction_sample {
    void *dx;
    const void *dy, *x;
    size_t vectors, dim;
};

INLINE void add_pair(vec *sums, struct interaction_sample s, size_t other, size_t pair,
                     size_t column, size_t lanes, const size_t width, const enum as_dtype dtype)
{
    const vec factor =
        vec_splat(dtype == AS_FP32 ? ((const float *)s.dy)[pair] : load(s.dy, pair, 1, dtype)[0]);
    UNROLLED
    for (size_t v = 0; v < width; v++)
        sums[v] =
            vec_fma(factor, load(s.x, other * s.dim + column + v * LANES, lanes, dtype), sums[v]);
}

/* Computes a strip of `width` x `lanes` columns of every dx[i], with the sums in registers. Returns
 * the number of columns. */
INLINE size_t backward_strip(struct interaction_sample s, size_t column, size_t lanes,
                             const size_t width, const enum as_dtype dtype)
{
    for (size_t i = 0; i < s.vectors; i++) {
        vec sums[8] = {0};
        size_t pair = i * (i - 1) / 2;
        for (size_t j = 0; j < i; j++)
            add_pair(sums, s, j, pair++, column, lanes, width, dtype);
        for (size_t j = i + 1; j < s.vectors; j++)
            add_pair(sums, s, j, pair += j - 1, column, lanes, width, dtype);
        UNROLLED
        for (size_t v = 0; v < width; v++)
            store(s.dx, i * s.dim + column + v * LANES, sums[v], lanes, dtype);
    }
    return width * lanes;
}

INLINE void interact_backward_as(struct as_matrix dx, struct as_matrix dy, struct as_matrix x,
                                 size_t vectors, const enum as_dtype dtype)
{
    for (int64_t r = 0; r < dx.rows; r++) {
        const struct interaction_sample s = {.dx = row_of(dx, r, dtype),
                                             .dy = row_of(dy, r, dtype),
                                             .x = row_of(x, r, dtype),
                                             .vectors = vectors,
                                             .dim = (size_t)x.cols / vectors};
        for (size_t column = 0; column < s.dim;) {
            const size_t whole = (s.dim - column) / LANES;
            column += whole >= 8   ? backward_strip(s, column, LANES, 8, dtype)
                      : whole >= 4 ? backward_strip(s, column, LANES, 4, dtype)
                      : whole >= 2 ? backward_strip(s, column, LANES, 2, dtype)
                      : whole == 1 ? backward_strip(s, column, LANES, 1, dtype)
                                   : backward_strip(s, column, s.dim - column, 1, dtype);
        }
    }
}

void ISA(as_cpu_interact_backward)(const struct as_dense *dense, struct as_matrix dx,
                                   struct as_matrix dy, struct as_matrix x, int vectors)
{
    if (vectors > 1)
        DISPATCH_DTYPE(x.dtype, interact_backward_as, dx, dy, x, (size_t)vectors);
    else
        as_dense_zero(dense, dx);
}
