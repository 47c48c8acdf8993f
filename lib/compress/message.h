/* One tensor's kept entries as bytes, and back. A message says its version, its tensor's size and
 * how it was coded, and where it ends, so messages can be laid end to end and read with no
 * configuration. The decoder trusts nothing: any bytes give either an error or entries inside the
 * tensor.
 *
 * All of this works in the host's memory. */
#ifndef AS_COMPRESS_MESSAGE_H
#define AS_COMPRESS_MESSAGE_H

#include "compress/config.h"

#define AS_MAX_ELEMENTS INT32_MAX /* of one tensor */

/* Entries of a flattened tensor. */
struct as_sparse_tensor {
    uint32_t elements, count;
    const uint32_t *indices; /* distinct and ascending; NULL if all elements are there */
    const float *values;
};

/* `count` distinct positions, ascending, that depend only on the arguments. */
bool as_random_indices(uint64_t seed, uint32_t elements, uint32_t count, uint32_t *positions,
                         struct as_error *err);

struct as_encode_args {
    const struct as_grace_config *grace;
    struct as_sparse_tensor kept;
    uint32_t shared_seed; /* alike on all ranks: random-k's positions came from it */
    uint64_t own_seed;    /* for rounding at random */
    /* A Bloom filter names other positions than the kept ones, and their values are read anew. */
    bool (*reread)(void *context, const uint32_t *positions, uint32_t count, float *values,
                   struct as_error *err);
    void *context;
};

/* What a message's bytes went on. A mapping counts as index; the rest is its header. */
struct as_message_size {
    size_t bytes, index_bytes, value_bytes;
    bool is_coded; /* if not, it has the plain form */
};

/* Working memory, which is reused from call to call. One thread at a time. */
struct as_coder;
struct as_coder *as_coder_create(struct as_error *err);
void as_coder_free(struct as_coder *coder); /* NULL is fine */

/* Appends a message to `out`. *sent is exactly what decoding it will give. Both calls' entries
 * belong to the coder or to the arguments, and last until the coder's next call.
 *
 * A small tensor is left in the plain form, except by auto. So is one with a kept value that is not
 * finite, which therefore arrives as it is. */
bool as_message_encode(struct as_coder *coder, const struct as_encode_args *encoding,
                       struct as_text *out, struct as_sparse_tensor *sent, struct as_message_size *size,
                       struct as_error *err);

/* Reads the message that starts `bytes`, which must be for a tensor of `elements`. */
bool as_message_decode(struct as_coder *coder, const char *bytes, size_t length, uint32_t elements,
                       struct as_sparse_tensor *entries, struct as_message_size *size,
                       struct as_error *err);

#endif
