/* What a configuration does to one tensor: its message, its error and its times. Under mpirun, also
 * its exchange beside a dense all-reduce. */
#ifndef AS_COMPRESS_ASSAY_H
#define AS_COMPRESS_ASSAY_H

#include "core/alloc.h"
#include "compress/arrays.h"
#include "compress/swap.h"

/* Set up the swap, but for its buffers, and `rounds`; zero the rest. */
struct as_assayer {
    struct as_swap swap;
    int rounds;
    float *gradient, *residual;
    struct as_buffer memory;
    struct as_pool pool;
};

/* All ranks make these calls, with tensors of the same shapes. Free it after a failure too. */
bool as_assayer_allocate(struct as_assayer *assayer, struct as_error *err);
void as_assayer_free(struct as_assayer *assayer);

/* Appends the tensor's frame to `file`, and its findings to a record's members. The array is left
 * holding the mean of what the ranks sent. */
bool as_assay(struct as_assayer *assayer, struct as_array *array, struct as_text *file,
              struct as_text *members, struct as_error *err);

#endif
