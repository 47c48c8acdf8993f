/* --grace_config in the trainer: the replicas' gradients are compressed, where they would otherwise
 * be all-reduced. Each rank's is first made that of its own mean loss, as thresholds expect. */
#ifndef AS_TRAIN_GRAD_COMPRESSION_H
#define AS_TRAIN_GRAD_COMPRESSION_H

#include "compress/compress.h"
#include "train/model_state.h"

struct as_grad_compressor {
    struct as_model_state *state;
    struct as_compressed_exchange swap;
    struct as_gradient *gradients; /* one for each replica */
    struct as_reduction_stats *reductions;
    size_t count;
    int64_t dense_bytes; /* of all the gradients, in fp32 */
    int64_t bytes;       /* that the latest iteration sent; 0 if it sent none */
    struct as_pool pool;
};

/* Free it after a failure too. */
bool as_grad_compressor_create(struct as_grad_compressor *squeeze, struct as_model_state *state, struct as_error *err);
void as_grad_compressor_free(struct as_grad_compressor *squeeze);
/* After the state. */
void as_grad_compressor_place(struct as_grad_compressor *squeeze, struct as_memory_layout *room, struct as_carver *host);

/* In place of as_zero_reduce_grads. If any rank's gradient is not finite, nothing is sent and no
 * residual changes, and *squares, in the backend's memory, ends not finite; else it ends 0. */
bool as_grad_compressor_reduce(struct as_grad_compressor *squeeze, double loss_scale, uint64_t key,
                         double *squares, struct as_error *err);

/* Seconds that the latest iteration spent on selecting and coding. */
double as_grad_compressor_seconds(const struct as_grad_compressor *squeeze);

#endif
