/* OpenBLAS, loaded when first needed, so that commands which multiply nothing run without it. */
#ifndef AS_KERNELS_CPU_BLAS_H
#define AS_KERNELS_CPU_BLAS_H

#include "kernels/dense.h"

/* Its first call sets environment variables, so no other thread may be running then. */
void as_blas_prepare(void);
/* Prepares too. */
bool as_blas_load(struct as_error *err);

/* Whether it is of fp32, with sizes and strides that fit an int. */
bool as_blas_supports(const struct as_gemm *product);

/* c += a x b, none of them empty. On the calling thread alone, so that equal inputs give equal
 * bits. It cannot set c instead: some OpenBLAS kernels keep a NaN that c held, as 0 x NaN. */
void as_blas_gemm(const struct as_gemm *product);

#endif
