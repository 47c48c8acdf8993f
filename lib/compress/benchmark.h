/* Measures the message size, error and time of one configuration on one tensor. Under mpirun, it
 * also times the compressed exchange against a dense all-reduce. */
#ifndef AS_COMPRESS_BENCHMARK_H
#define AS_COMPRESS_BENCHMARK_H

#include "compress/arrays.h"
#include "compress/compress.h"
#include "core/alloc.h"

/* The caller sets `exchange` (except for its buffers) and `rounds`, and zeroes the rest. */
struct as_reduce_benchmark {
    struct as_compressed_exchange exchange;
    int rounds;
    float *gradient, *residual;
    struct as_buffer memory;
    struct as_mem_arena arena;
};

/* All ranks make these calls, with tensors of the same shapes. Free the benchmark after a
 * failure too. */
bool as_reduce_benchmark_allocate(struct as_reduce_benchmark *benchmark, struct as_error *err);
void as_reduce_benchmark_free(struct as_reduce_benchmark *benchmark);

/* Appends the tensor's frame to `file`, and the results to `members`, the JSON members of its
 * record. On return, the array holds the mean of what the ranks sent. */
bool as_reduce_benchmark_run(struct as_reduce_benchmark *benchmark, struct as_array *array,
                             struct as_strbuf *file, struct as_strbuf *members,
                             struct as_error *err);

#endif
