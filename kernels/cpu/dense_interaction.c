/* The dot products of each sample's vectors, compiled once for each instruction set. A sample is
 * too small a product for BLAS, and fits the first-level cache. */
#include "kernels/cpu/dense_simd.h"

/* Forward */

INLINE void add_four(vec sums[4], const void *x, size_t mine, const size_t others[4], size_t at,
                     size_t lanes, const enum as_dtype dtype)
{
    const vec value = load(x, mine + at, lanes, dtype);
    UNROLLED
    for (size_t k = 0; k < 4; k++)
        sums[k] = vec_fma(value, load(x, others[k] + at, lanes, dtype), sums[k]);
}

/* Vector i with vectors j to j + 3, which share its loads and the summing of lanes. Those past i
 * give rubbish. */
INLINE void dot_four(float dots[4], const void *x, size_t i, size_t j, size_t dim,
                     const enum as_dtype dtype)
{
    const size_t others[4] = {j * dim, (j + 1) * dim, AS_MIN(j + 2, i) * dim,
                              AS_MIN(j + 3, i) * dim};
    vec sums[4] = {0};
    FOR_VECTORS(dim, add_four(sums, x, i * dim, others, at, lanes, dtype));
    vec_four_totals(dots, sums);
}

INLINE void interact_as(struct as_matrix y, struct as_matrix x, size_t vectors,
                        const enum as_dtype dtype)
{
    enum { BATCH = 512 };
    const size_t dim = (size_t)x.cols / vectors;
    float dots[BATCH + 4]; /* they wait here, to be stored in whole vectors */
    for (int64_t r = 0; r < y.rows; r++) {
        size_t stored = 0, held = 0;
        for (size_t i = 1; i < vectors; i++) {
            for (size_t j = 0; j < i; j += 4) {
                dot_four(dots + held, row_of(x, r, dtype), i, j, dim, dtype);
                held += AS_MIN(i - j, 4);
                if (held < BATCH && stored + held < (size_t)y.cols)
                    continue;
                FOR_VECTORS(held, store(row_of(y, r, dtype), stored + at,
                                        load_f32(dots + at, lanes), lanes, dtype));
                stored += held;
                held = 0;
            }
        }
    }
}

void ISA(as_cpu_interact)(const struct as_dense *dense, struct as_matrix y, struct as_matrix x,
                          int vectors)
{
    (void)dense;
    if (vectors > 1)
        FOR_DTYPE(x.dtype, interact_as, y, x, (size_t)vectors);
}

/* Backward: a vector's gradient is the sum of the others, each times the gradient of their pair. */

struct sample {
    void *dx;
    const void *dy, *x;
    size_t vectors, dim;
};

INLINE void add_partner(vec *sums, struct sample s, size_t partner, size_t pair, size_t column,
                        size_t lanes, const size_t width, const enum as_dtype dtype)
{
    const vec factor =
        vec_of(dtype == AS_FP32 ? ((const float *)s.dy)[pair] : load(s.dy, pair, 1, dtype)[0]);
    UNROLLED
    for (size_t v = 0; v < width; v++)
        sums[v] =
            vec_fma(factor, load(s.x, partner * s.dim + column + v * LANES, lanes, dtype), sums[v]);
}

/* Takes `width` times `lanes` columns of every vector, and returns how many that is. */
INLINE size_t backward_strip(struct sample s, size_t column, size_t lanes, const size_t width,
                             const enum as_dtype dtype)
{
    for (size_t i = 0; i < s.vectors; i++) {
        vec sums[8] = {0};
        size_t pair = i * (i - 1) / 2;
        for (size_t j = 0; j < i; j++)
            add_partner(sums, s, j, pair++, column, lanes, width, dtype);
        for (size_t j = i + 1; j < s.vectors; j++)
            add_partner(sums, s, j, pair += j - 1, column, lanes, width, dtype);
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
        const struct sample s = {row_of(dx, r, dtype), row_of(dy, r, dtype), row_of(x, r, dtype),
                                 vectors, (size_t)x.cols / vectors};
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
        FOR_DTYPE(x.dtype, interact_backward_as, dx, dy, x, (size_t)vectors);
    else
        as_dense_zero(dense, dx);
}
