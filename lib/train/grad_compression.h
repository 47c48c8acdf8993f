/* Applies --grace_config in the trainer. The gradients of replicated parameters are compressed and
 * exchanged instead of being all-reduced. Each rank first rescales its gradients to those of its
 * own mean loss, which is the scale that sparsification thresholds assume. */
#ifndef AS_TRAIN_GRAD_COMPRESSION_H
#define AS_TRAIN_GRAD_COMPRESSION_H

#include "compress/compress.h"
#include "train/model_state.h"

struct as_grad_compressor {
    struct as_model_state *state;
    struct as_compressed_exchange exchange;
    struct as_gradient *gradients; /* one for each replicated parameter */
    struct as_reduction_stats *stats;
    size_t count;
    int64_t dense_bytes; /* of all the gradients, in fp32 */
    int64_t bytes;       /* sent in the latest iteration; 0 if it sent nothing */
    struct as_mem_arena arena;
};

/* Free it after a failure too. */
bool as_grad_compressor_create(struct as_grad_compressor *compressor, struct as_model_state *state,
                               struct as_error *err);
void as_grad_compressor_free(struct as_grad_compressor *compressor);
/* Call this after as_model_state_place. */
void as_grad_compressor_place(struct as_grad_compressor *compressor,
                              struct as_memory_layout *layout, struct as_bump_allocator *host);

/* Sums the gradients over the ranks, through as_zero_reduce_grads if there is no compression. With
 * compression, if any rank's gradient is not finite, nothing is sent, the residuals stay unchanged
 * and *squares becomes non-finite. Otherwise *squares is left at 0. It is in device memory. */
bool as_grad_compressor_reduce(struct as_grad_compressor *compressor, double loss_scale,
                               uint64_t key, double *squares, struct as_error *err);

/* Returns the seconds that the latest iteration spent sparsifying, encoding and decoding. */
double as_grad_compressor_seconds(const struct as_grad_compressor *compressor);

#endif
