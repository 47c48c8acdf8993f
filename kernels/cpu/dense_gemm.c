/* GEMM on the CPU. fp32 operands go straight to OpenBLAS. 16-bit operands, and those whose sizes
 * overflow an int, are copied to fp32 one tile at a time. */
#include "kernels/cpu/blas.h"
#include "kernels/cpu/dense.h"

enum { TILE = 256 };       /* rows and columns; three tiles take 768 KiB of stack */
enum { SLAB_ROWS = 1024 }; /* rows of c per call; OpenBLAS may otherwise pack a whole long batch */

static float *element(struct as_matrix m, bool transposed, int64_t row, int64_t col)
{
    return (float *)m.data + (transposed ? col * m.stride + row : row * m.stride + col);
}

/* c += a x b, in fp32. */
static void gemm_fp32(const struct as_dense *dense, const struct as_gemm *p)
{
    if (!dense->has_naive_gemm) {
        as_blas_gemm(p);
        return;
    }
    for (int64_t row = 0; row < p->c.rows; row++)
        for (int64_t k = 0; k < as_gemm_k(p); k++)
            for (int64_t col = 0; col < p->c.cols; col++)
                *element(p->c, false, row, col) += *element(p->a, p->a_transposed, row, k) *
                                                   *element(p->b, p->b_transposed, k, col);
}

/* Copies a tile of an operand to fp32. `row` and `col` are its position after any transposition. */
static struct as_matrix widen_tile(const struct as_dense *dense, float *space,
                                   struct as_matrix operand, bool transposed, int64_t row,
                                   int64_t col)
{
    const int64_t top = transposed ? col : row, left = transposed ? row : col;
    const struct as_matrix tile = as_matrix_at(space, AS_FP32, AS_MIN(operand.rows - top, TILE),
                                               AS_MIN(operand.cols - left, TILE));
    as_dense_copy(dense, tile, as_submatrix(operand, top, left, tile.rows, tile.cols));
    return tile;
}

/* A tile of c accumulates in fp32 over all of k, and is rounded once. This is not inlined, so that
 * the fp32 path does not pay for its stack. */
__attribute__((noinline)) static void gemm_tile(const struct as_dense *dense,
                                                const struct as_gemm *p, int64_t row, int64_t col)
{
    _Alignas(64) float a[TILE * TILE], b[TILE * TILE], c[TILE * TILE];
    const int64_t rows = AS_MIN(p->c.rows - row, TILE), cols = AS_MIN(p->c.cols - col, TILE);
    const struct as_matrix result = as_submatrix(p->c, row, col, rows, cols);
    struct as_gemm tiles = *p;

    tiles.c = as_matrix_at(c, AS_FP32, rows, cols);
    as_dense_copy(dense, tiles.c, p->accumulate ? result : (struct as_matrix){0});
    for (int64_t k = 0; k < as_gemm_k(p); k += TILE) {
        tiles.a = widen_tile(dense, a, p->a, p->a_transposed, row, k);
        tiles.b = widen_tile(dense, b, p->b, p->b_transposed, k, col);
        gemm_fp32(dense, &tiles);
    }
    as_dense_copy(dense, result, tiles.c);
}

static void gemm_slab(const struct as_dense *dense, const struct as_gemm *p, int64_t row)
{
    const int64_t rows = AS_MIN(p->c.rows - row, SLAB_ROWS), depth = as_gemm_k(p);
    struct as_gemm slab = *p;
    slab.c = as_submatrix(p->c, row, 0, rows, p->c.cols);
    slab.a = p->a_transposed ? as_submatrix(p->a, 0, row, depth, rows)
                             : as_submatrix(p->a, row, 0, rows, depth);
    if (!p->accumulate)
        as_dense_zero(dense, slab.c);
    if (p->c.cols > 0 && depth > 0)
        gemm_fp32(dense, &slab);
}

void as_cpu_gemm(const struct as_dense *dense, const struct as_gemm *p)
{
    if (as_blas_supports(p)) {
        for (int64_t row = 0; row < p->c.rows; row += SLAB_ROWS)
            gemm_slab(dense, p, row);
        return;
    }
    for (int64_t row = 0; row < p->c.rows; row += TILE)
        for (int64_t col = 0; col < p->c.cols; col += TILE)
            gemm_tile(dense, p, row, col);
}
