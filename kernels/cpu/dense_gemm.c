/* Products on the CPU. What OpenBLAS cannot take as it lies is copied, a tile at a time, to fp32.
 */
#include "kernels/cpu/blas.h"
#include "kernels/cpu/dense.h"

enum { SIDE = 256 }; /* three tiles take 768 KiB of stack */
enum {
    SLAB = 1024
}; /* rows of a result: OpenBLAS may otherwise pack all of a long batch at once */

static float *element(struct as_matrix m, bool transposed, int64_t row, int64_t col)
{
    return (float *)m.data + (transposed ? col * m.stride + row : row * m.stride + col);
}

/* c += a x b, in fp32. */
static void add_product(const struct as_dense *dense, const struct as_gemm *p)
{
    if (!dense->is_plain) {
        as_blas_gemm(p);
        return;
    }
    for (int64_t row = 0; row < p->c.rows; row++)
        for (int64_t k = 0; k < as_gemm_k(p); k++)
            for (int64_t col = 0; col < p->c.cols; col++)
                *element(p->c, false, row, col) += *element(p->a, p->a_transposed, row, k) *
                                                   *element(p->b, p->b_transposed, k, col);
}

/* Copies the tile that starts at a row and column of the factor as the product sees it. */
static struct as_matrix widen(const struct as_dense *dense, float *space, struct as_matrix factor,
                              bool transposed, int64_t row, int64_t col)
{
    const int64_t top = transposed ? col : row, left = transposed ? row : col;
    const struct as_matrix tile = as_matrix_at(space, AS_FP32, AS_MIN(factor.rows - top, SIDE),
                                               AS_MIN(factor.cols - left, SIDE));
    as_dense_copy(dense, tile, as_submatrix(factor, top, left, tile.rows, tile.cols));
    return tile;
}

/* A tile of c stays in fp32 until all its terms are in. Not inlined, to spare others the stack. */
__attribute__((noinline)) static void
multiply_tile(const struct as_dense *dense, const struct as_gemm *p, int64_t row, int64_t col)
{
    _Alignas(64) float a[SIDE * SIDE], b[SIDE * SIDE], c[SIDE * SIDE];
    const int64_t rows = AS_MIN(p->c.rows - row, SIDE), cols = AS_MIN(p->c.cols - col, SIDE);
    const struct as_matrix result = as_submatrix(p->c, row, col, rows, cols);
    struct as_gemm tiles = *p;

    tiles.c = as_matrix_at(c, AS_FP32, rows, cols);
    as_dense_copy(dense, tiles.c, p->adds ? result : (struct as_matrix){0});
    for (int64_t k = 0; k < as_gemm_k(p); k += SIDE) {
        tiles.a = widen(dense, a, p->a, p->a_transposed, row, k);
        tiles.b = widen(dense, b, p->b, p->b_transposed, k, col);
        add_product(dense, &tiles);
    }
    as_dense_copy(dense, result, tiles.c);
}

static void multiply_slab(const struct as_dense *dense, const struct as_gemm *p, int64_t row)
{
    const int64_t rows = AS_MIN(p->c.rows - row, SLAB), depth = as_gemm_k(p);
    struct as_gemm slab = *p;
    slab.c = as_submatrix(p->c, row, 0, rows, p->c.cols);
    slab.a = p->a_transposed ? as_submatrix(p->a, 0, row, depth, rows)
                             : as_submatrix(p->a, row, 0, rows, depth);
    if (!p->adds)
        as_dense_zero(dense, slab.c);
    if (p->c.cols > 0 && depth > 0)
        add_product(dense, &slab);
}

void as_cpu_gemm(const struct as_dense *dense, const struct as_gemm *p)
{
    if (as_blas_supports(p)) {
        for (int64_t row = 0; row < p->c.rows; row += SLAB)
            multiply_slab(dense, p, row);
        return;
    }
    for (int64_t row = 0; row < p->c.rows; row += SIDE)
        for (int64_t col = 0; col < p->c.cols; col += SIDE)
            multiply_tile(dense, p, row, col);
}
