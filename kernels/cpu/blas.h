/* OpenBLAS, loaded on first use so that commands without a GEMM run without it. */
#ifndef AS_KERNELS_CPU_BLAS_H
#define AS_KERNELS_CPU_BLAS_H

#include "kernels/dense.h"

/* Its first call sets environment variables, so no other thread may be running then. */
void as_blas_prepare(void);
/* Calls as_blas_prepare too. */
bool as_blas_load(struct as_error *err);

/* Whether the GEMM is in fp32, with sizes and strides that fit an int. */
bool as_blas_supports(const struct as_gemm *gemm);

/* c += a x b, with no empty matrix. It runs on the calling thread only, so results are bitwise
 * reproducible. There is no beta = 0 form: some OpenBLAS kernels would keep a NaN in c, as 0 x
 * NaN. */
void as_blas_gemm(const struct as_gemm *gemm);

#endif
