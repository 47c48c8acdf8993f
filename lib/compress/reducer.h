/* One rank's side of a compressed exchange, for one tensor at a time:
 *
 *     x = gradient + residual
 *     message = encode(sparsify(x))                as_reducer_encode
 *     residual = x - decode(message)               (error feedback)
 *     ... the ranks exchange their messages ...
 *     gradient = mean of decode(each message)      as_reducer_average
 *
 * Tensors stay in the backend's memory. Only the kept entries are copied to the host, where the
 * codecs run. */
#ifndef AS_COMPRESS_REDUCER_H
#define AS_COMPRESS_REDUCER_H

#include "compress/message.h"
#include "kernels/dense.h"

struct as_gradient {
    const char *name; /* with the step, it seeds all random choices */
    void *data;
    enum as_dtype dtype;
    uint32_t elements;
    float *residual; /* the caller's, initially zero; required for error feedback */
};

/* The sizes and times of one tensor in one exchange. Times are in seconds. */
struct as_reduction_stats {
    uint32_t kept, sent; /* entries: a Bloom filter may send more than were kept */
    struct as_message_size size;
    double selecting, encoding, decoding; /* `decoding` covers all ranks' messages */
};

/* The caller sets the first five fields and zeroes the rest. */
struct as_reducer {
    const struct as_grace_config *grace;
    const struct as_dense *dense;
    int rank;
    uint64_t seed;         /* the same on all ranks */
    uint32_t max_elements; /* in the largest tensor */

    struct as_coder *coder;
    float *work, *values;
    uint32_t *indices, *found;
    void *scratch;
    float *host_values; /* on the CPU backend, these two alias `values` and `indices` */
    uint32_t *host_indices;
    struct as_sparse_tensor kept, sent; /* of the latest tensor; valid until the next call */
};

/* Assigns the reducer's buffers, or only counts their bytes if the carvers have no memory yet.
 * Pass NULL for `host` if the device is the host. */
void as_reducer_place_buffers(struct as_reducer *reducer, struct as_bump_allocator *device,
                              struct as_bump_allocator *host);
void as_reducer_free(struct as_reducer *reducer);

/* Appends the message for gradient * scale to `out`, and updates the residual. */
bool as_reducer_encode(struct as_reducer *reducer, const struct as_gradient *gradient, float scale,
                       int64_t step, struct as_strbuf *out, struct as_reduction_stats *stats,
                       struct as_error *err);

/* Borrowed bytes that a reader consumes from the front, such as one rank's messages. */
struct as_byte_view {
    const char *bytes;
    size_t length;
};

/* Consumes one message from each rank, and sets the gradient to their mean * scale. The messages
 * are added in rank order, so the result is bit-identical on all ranks. */
bool as_reducer_average(struct as_reducer *reducer, const struct as_gradient *gradient, float scale,
                        struct as_byte_view *messages, int ranks, struct as_reduction_stats *stats,
                        struct as_error *err);

/* The alternative to as_reducer_average for an all-reduce, where all ranks keep the same
 * indices. The first call puts the latest tensor's kept values in the backend's memory, and the
 * caller all-reduces them there. The second scatters the sums * scale into the gradient. */
bool as_reducer_stage_values(struct as_reducer *reducer, struct as_matrix *values,
                             struct as_error *err);
bool as_reducer_scatter_values(struct as_reducer *reducer, const struct as_gradient *gradient,
                               float scale, struct as_error *err);

#endif
