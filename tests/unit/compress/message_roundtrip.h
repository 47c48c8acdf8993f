/* Helpers for the message tests: sparsified tensors and checked round trips. */
#ifndef AS_TESTS_UNIT_COMPRESS_MESSAGE_ROUNDTRIP_H
#define AS_TESTS_UNIT_COMPRESS_MESSAGE_ROUNDTRIP_H

#include "compress/message.h"
#include "formats/npy.h"
#include "tests/unit/train/source_fixture.h"

#define SHARED_SEED 0x9d2c5680U

/* Both arrays are allocated from the tests' pool. */
struct sparsified {
    float *dense;
    struct as_sparse_tensor kept;
};

struct round_trip_result {
    const char *bytes;
    struct as_message_size size;
    struct as_sparse_tensor received;
};

/* Parses these dictionary members, with the communicator allgather. */
static inline struct as_grace_config allgather_config(const char *members)
{
    struct as_grace_config grace;
    CHECK_OK(
        as_grace_parse(&grace, FORMAT("{'communicator':'allgather',%s}", members), NULL, &err));
    return grace;
}

static inline void *pool_copy(const void *bytes, size_t length)
{
    void *copy = check_alloc(length, 1);
    return length > 0 ? memcpy(copy, bytes, length) : copy;
}

static inline struct sparsified keep_at(float *dense, uint32_t elements, const uint32_t *indices,
                                        uint32_t count)
{
    float *values = check_alloc(count, sizeof *values);
    for (uint32_t i = 0; i < count; i++)
        values[i] = dense[indices ? indices[i] : i];
    return (struct sparsified){
        .dense = dense,
        .kept = {.elements = elements, .count = count, .indices = indices, .values = values}};
}

/* Normally distributed values, sparsified by random-k. */
static inline struct sparsified scattered(uint32_t elements, uint32_t count)
{
    float *dense = check_alloc(elements, sizeof *dense);
    uint32_t *indices = check_alloc(count, sizeof *indices);
    for (uint32_t i = 0; i < elements; i++)
        dense[i] = (float)as_random_normal(&rng);
    CHECK_OK(as_random_indices(SHARED_SEED, elements, count, indices, &err));
    return keep_at(dense, elements, indices, count);
}

static inline int by_descending_magnitude(const void *a, const void *b)
{
    return AS_COMPARE(fabsf(*(const float *)b), fabsf(*(const float *)a));
}

static inline struct sparsified keep_above(float *dense, uint32_t elements, float threshold)
{
    uint32_t *indices = check_alloc(elements, sizeof *indices), count = 0;
    for (uint32_t i = 0; i < elements; i++)
        if (fabsf(dense[i]) >= threshold)
            indices[count++] = i;
    return keep_at(dense, elements, indices, count);
}

/* The tensor must have no ties at the cutoff. */
static inline struct sparsified top_percent(float *dense, uint32_t elements)
{
    float *sorted = pool_copy(dense, elements * sizeof *dense);
    qsort(sorted, elements, sizeof *sorted, by_descending_magnitude);
    return keep_above(dense, elements, fabsf(sorted[AS_MAX(elements / 100, 1) - 1]));
}

static inline const char *deepreduce_oracle(const char *name)
{
    return check_shared("oracle/deepreduce", name);
}

static inline struct sparsified top_percent_of_file(const char *name)
{
    struct as_input input;
    struct as_npy_shape shape;
    float *values;
    CHECK_OK(as_input_open(&input, deepreduce_oracle(name), &err));
    CHECK_OK(as_npy_read(&input, AS_MAX_ELEMENTS, &shape, &values, &err));
    const uint32_t elements = (uint32_t)as_npy_shape_numel(&shape);
    float *dense = pool_copy(values, elements * sizeof *values);
    free(values);
    as_input_close(&input);
    return top_percent(dense, elements);
}

static inline bool gather_from_dense(void *dense, const uint32_t *indices, uint32_t count,
                                     float *values, struct as_error *error)
{
    (void)error;
    for (uint32_t i = 0; i < count; i++)
        values[i] = ((const float *)dense)[indices[i]];
    return true;
}

static inline void check_valid_indices(struct as_sparse_tensor entries)
{
    CHECK(entries.indices ? entries.count <= entries.elements : entries.count == entries.elements);
    for (uint32_t i = 0; entries.indices && i < entries.count; i++)
        CHECK(entries.indices[i] <
              (i + 1 < entries.count ? entries.indices[i + 1] : entries.elements));
}

static inline bool same_indices(struct as_sparse_tensor a, struct as_sparse_tensor b)
{
    bool same = a.elements == b.elements && a.count == b.count;
    for (uint32_t i = 0; same && i < a.count; i++)
        same = (a.indices ? a.indices[i] : i) == (b.indices ? b.indices[i] : i);
    return same;
}

/* Compares bitwise, so that NaN equals itself and 0 differs from -0. */
static inline bool same_entries(struct as_sparse_tensor a, struct as_sparse_tensor b)
{
    return same_indices(a, b) &&
           memcmp((const char *)a.values, (const char *)b.values, a.count * sizeof(float)) == 0;
}

/* Encodes and decodes a message between other bytes, and checks that sender and receiver agree. */
static inline struct round_trip_result round_trip(const struct as_grace_config *grace,
                                                  struct sparsified tensor)
{
    const struct as_encode_args args = {
        .grace = grace,
        .kept = tensor.kept,
        .shared_seed = SHARED_SEED,
        .rank_seed = as_random_next(&rng),
        .gather = gather_from_dense,
        .context = tensor.dense,
    };
    struct as_coder *sender = as_coder_create(&err), *receiver = as_coder_create(&err);
    struct as_strbuf text = {0};
    struct as_sparse_tensor sent, received;
    struct as_message_size size, size_read;
    CHECK_OK(sender && receiver);

    as_strbuf_putc(&text, '<');
    CHECK_OK(as_message_encode(sender, &args, &text, &sent, &size, &err));
    CHECK(text.data[0] == '<' && text.length == 1 + size.bytes);
    as_strbuf_puts(&text, "\xff\xff\xff\xff\xff\xff\xff\xff\xff");
    CHECK_OK(as_message_decode(receiver, text.data + 1, text.length - 1, tensor.kept.elements,
                               &received, &size_read, &err));
    check_valid_indices(received);
    CHECK(same_entries(sent, received) && !sent.indices == !received.indices);
    CHECK(size.bytes == size_read.bytes && size.index_bytes == size_read.index_bytes);
    CHECK(size.value_bytes == size_read.value_bytes && size.is_coded == size_read.is_coded);

    received.indices = received.indices
                           ? pool_copy(received.indices, received.count * sizeof *received.indices)
                           : NULL;
    received.values = pool_copy(received.values, received.count * sizeof *received.values);
    const struct round_trip_result trip = {
        .bytes = pool_copy(text.data + 1, size.bytes), .size = size, .received = received};
    as_strbuf_free(&text);
    as_coder_free(sender);
    as_coder_free(receiver);
    return trip;
}

static inline struct round_trip_result top_k_round_trip(const char *members,
                                                        struct sparsified tensor)
{
    const struct as_grace_config grace =
        allgather_config(FORMAT("'compressor':'topk',%s", members));
    return round_trip(&grace, tensor);
}

#endif
