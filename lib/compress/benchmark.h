/* What a configuration does to one tensor: its message, its error and its times. Under mpirun, also
 * its exchange beside a dense all-reduce. */
#ifndef AS_COMPRESS_BENCHMARK_H
#define AS_COMPRESS_BENCHMARK_H

#include "core/alloc.h"
#include "compress/arrays.h"
#include "compress/compress.h"

/* Set up the swap, but for its buffers, and `rounds`; zero the rest. */
struct as_reduce_benchmark {
    struct as_compressed_exchange swap;
    int rounds;
    float *gradient, *residual;
    struct as_buffer memory;
    struct as_pool pool;
};

/* All ranks make these calls, with tensors of the same shapes. Free it after a failure too. */
bool as_reduce_benchmark_allocate(struct as_reduce_benchmark *assayer, struct as_error *err);
void as_reduce_benchmark_free(struct as_reduce_benchmark *assayer);

/* Appends the tensor's frame to `file`, and its findings to a record's members. The array is left
 * holding the mean of what the ranks sent. */
bool as_reduce_benchmark_run(struct as_reduce_benchmark *assayer, struct as_array *array, struct as_text *file,
              struct as_text *members, struct as_error *err);

#endif
