/* The compressed exchange of some tensors among the ranks of a job. */
#ifndef AS_COMPRESS_COMPRESS_H
#define AS_COMPRESS_COMPRESS_H

#include "comm/comm.h"
#include "compress/reducer.h"

/* Set up the reducer and `comm`, and zero the rest. */
struct as_compressed_exchange {
    struct as_reducer reducer;
    struct as_comm *comm;
    struct as_text *messages; /* each rank's, for all the tensors */
    struct as_byte_view *unread;
};

void as_compressed_exchange_free(struct as_compressed_exchange *swap);

/* Sets each gradient to the mean over the ranks, the same on all of them. Gradients are multiplied
 * by `before` on their way in, and the mean by `after`. There is a reduction for each. */
struct as_gradient_scales {
    float before, after;
};
bool as_compressed_exchange_run(struct as_compressed_exchange *swap, const struct as_gradient *gradients, size_t count,
                       struct as_gradient_scales scales, int64_t step, struct as_reduction_stats *reductions,
                       struct as_error *err);

#endif
