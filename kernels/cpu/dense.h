/* The CPU's dense operations that are the same for every instruction set. */
#ifndef AS_KERNELS_CPU_DENSE_H
#define AS_KERNELS_CPU_DENSE_H

#include "kernels/dense.h"

/* dense_gemm.c */
void as_cpu_gemm(const struct as_dense *, const struct as_gemm *);

/* dense.c */
void as_cpu_lstm_cell(const struct as_dense *, const struct as_lstm_cell *);
void as_cpu_lstm_cell_backward(const struct as_dense *, const struct as_lstm_cell *,
                               const float *dh, float *dc);
void as_cpu_log_loss(const struct as_dense *, struct as_matrix logits, const float *labels,
                     float scale, struct as_matrix gradient, double *totals);
void as_cpu_gather(const struct as_dense *, float *values, const float *from,
                   const uint32_t *positions, uint32_t count);
void as_cpu_scatter(const struct as_dense *, float *to, const uint32_t *positions,
                    const float *values, uint32_t count, float scale);
void as_cpu_profile(const struct as_dense *, bool on);
void as_cpu_nvtx_range(const struct as_dense *, const char *name);
bool as_cpu_dense_wait(const struct as_dense *, struct as_error *);
void as_cpu_dense_close(struct as_dense *);

#endif
