/* One rank's side of a compressed exchange, a tensor at a time:
 *
 *     x = gradient + residual;  keep some of x;  encode;  residual = x - what was sent
 *     ... the ranks swap messages ...
 *     gradient = the mean of all that was sent
 *
 * Tensors lie in a backend's memory, and only kept entries cross to the host's. */
#ifndef AS_COMPRESS_REDUCER_H
#define AS_COMPRESS_REDUCER_H

#include "kernels/dense.h"
#include "compress/message.h"

struct as_gradient {
    const char *name; /* with the step, it seeds all that is drawn */
    void *data;
    enum as_dtype dtype;
    uint32_t elements;
    float *residual; /* the caller's, zero at first; needed if the configuration has one */
};

/* What became of a tensor. Times are in seconds. */
struct as_reduction_stats {
    uint32_t kept, sent; /* entries: a Bloom filter may send more than were kept */
    struct as_message_size size;
    double selecting, encoding, decoding; /* the last is of all ranks' messages */
};

/* Set the first five fields, and zero the rest. */
struct as_reducer {
    const struct as_grace_config *grace;
    const struct as_dense *dense;
    int rank;
    uint64_t seed; /* alike on all ranks */
    uint32_t most; /* elements of the largest tensor */

    struct as_coder *coder;
    float *work, *values;
    uint32_t *indices, *found;
    void *scratch;
    float *host_values; /* these two are the ones above if the backend is the host */
    uint32_t *host_indices;
    struct as_sparse_tensor kept, sent; /* of the latest tensor, until the next call */
};

/* Sizes or places its buffers. With no `host`, the device's memory is the host's. */
void as_reducer_place_buffers(struct as_reducer *reducer, struct as_carver *device, struct as_carver *host);
void as_reducer_free(struct as_reducer *reducer);

/* Appends the message for the gradient times `scale`, and updates the residual. */
bool as_reducer_encode(struct as_reducer *reducer, const struct as_gradient *gradient, float scale,
                       int64_t step, struct as_text *out, struct as_reduction_stats *reduction,
                       struct as_error *err);

/* A rank's messages that are not yet read. */
struct as_byte_view {
    const char *bytes;
    size_t length;
};

/* Takes one message from each rank, and sets the gradient to their mean times `scale`. They are
 * added in order, so every rank gets the same bits. */
bool as_reducer_average(struct as_reducer *reducer, const struct as_gradient *gradient, float scale,
                        struct as_byte_view *messages, int ranks, struct as_reduction_stats *reduction,
                        struct as_error *err);

/* In place of that, where all ranks keep the same positions. The first puts the latest tensor's
 * kept values in the backend's memory, for the caller to sum over the ranks. The second sets the
 * gradient to them times `scale`. */
bool as_reducer_stage_values(struct as_reducer *reducer, struct as_matrix *values,
                            struct as_error *err);
bool as_reducer_scatter_values(struct as_reducer *reducer, const struct as_gradient *gradient,
                            float scale, struct as_error *err);

#endif
