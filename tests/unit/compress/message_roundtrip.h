/* For the tests of messages: tensors, what is kept of them, and checked round trips. */
#ifndef AS_TESTS_UNIT_COMPRESS_MESSAGE_ROUNDTRIP_H
#define AS_TESTS_UNIT_COMPRESS_MESSAGE_ROUNDTRIP_H

#include "formats/npy.h"
#include "compress/message.h"
#include "tests/unit/train/sources.h"

#define TRIP_SEED 0x9d2c5680U

/* All of it is the pool's. */
struct sparsified {
    float *dense;
    struct as_sparse_tensor kept;
};

struct trip {
    const char *bytes;
    struct as_message_size size;
    struct as_sparse_tensor got;
};

/* From a dictionary's members, but for the communicator. */
static inline struct as_grace_config gathered(const char *members)
{
    struct as_grace_config grace;
    CHECK_OK(
        as_grace_parse(&grace, FORMAT("{'communicator':'allgather',%s}", members), NULL, &err));
    return grace;
}

static inline void *pooled(const void *bytes, size_t length)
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
    return (struct sparsified){dense, {elements, count, indices, values}};
}

/* Normal values, kept where random-k would keep them. */
static inline struct sparsified scattered(uint32_t elements, uint32_t count)
{
    float *dense = check_alloc(elements, sizeof *dense);
    uint32_t *indices = check_alloc(count, sizeof *indices);
    for (uint32_t i = 0; i < elements; i++)
        dense[i] = (float)as_random_normal(&rng);
    CHECK_OK(as_random_indices(TRIP_SEED, elements, count, indices, &err));
    return keep_at(dense, elements, indices, count);
}

static inline int by_falling_magnitude(const void *a, const void *b)
{
    return AS_ORDER(fabsf(*(const float *)b), fabsf(*(const float *)a));
}

static inline struct sparsified keep_from(float *dense, uint32_t elements, float least)
{
    uint32_t *indices = check_alloc(elements, sizeof *indices), count = 0;
    for (uint32_t i = 0; i < elements; i++)
        if (fabsf(dense[i]) >= least)
            indices[count++] = i;
    return keep_at(dense, elements, indices, count);
}

/* Of a tensor without ties at the cut. */
static inline struct sparsified top_percent(float *dense, uint32_t elements)
{
    float *sorted = pooled(dense, elements * sizeof *dense);
    qsort(sorted, elements, sizeof *sorted, by_falling_magnitude);
    return keep_from(dense, elements, fabsf(sorted[AS_MAX(elements / 100, 1) - 1]));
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
    float *dense = pooled(values, elements * sizeof *values);
    free(values);
    as_input_close(&input);
    return top_percent(dense, elements);
}

static inline bool read_from_dense(void *dense, const uint32_t *positions, uint32_t count,
                                   float *values, struct as_error *error)
{
    (void)error;
    for (uint32_t i = 0; i < count; i++)
        values[i] = ((const float *)dense)[positions[i]];
    return true;
}

static inline void check_inside(struct as_sparse_tensor entries)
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

/* To the bit, so that NaN equals itself and 0 does not equal -0. */
static inline bool same_entries(struct as_sparse_tensor a, struct as_sparse_tensor b)
{
    return same_indices(a, b) &&
           memcmp((const char *)a.values, (const char *)b.values, a.count * sizeof(float)) == 0;
}

/* Encodes and decodes amid other bytes, and checks that the two ends agree. */
static inline struct trip round_trip(const struct as_grace_config *grace, struct sparsified tensor)
{
    const struct as_encode_args encoding = {
        grace, tensor.kept, TRIP_SEED, as_random_next(&rng), read_from_dense, tensor.dense};
    struct as_coder *sender = as_coder_create(&err), *receiver = as_coder_create(&err);
    struct as_text text = {0};
    struct as_sparse_tensor sent, got;
    struct as_message_size size, size_read;
    CHECK_OK(sender && receiver);

    as_text_putc(&text, '<');
    CHECK_OK(as_message_encode(sender, &encoding, &text, &sent, &size, &err));
    CHECK(text.data[0] == '<' && text.length == 1 + size.bytes);
    as_text_puts(&text, "\xff\xff\xff\xff\xff\xff\xff\xff\xff");
    CHECK_OK(as_message_decode(receiver, text.data + 1, text.length - 1, tensor.kept.elements, &got,
                               &size_read, &err));
    check_inside(got);
    CHECK(same_entries(sent, got) && !sent.indices == !got.indices);
    CHECK(size.bytes == size_read.bytes && size.index_bytes == size_read.index_bytes &&
          size.value_bytes == size_read.value_bytes && size.is_coded == size_read.is_coded);

    got.indices = got.indices ? pooled(got.indices, got.count * sizeof *got.indices) : NULL;
    got.values = pooled(got.values, got.count * sizeof *got.values);
    const struct trip trip = {pooled(text.data + 1, size.bytes), size, got};
    as_text_free(&text);
    as_coder_free(sender);
    as_coder_free(receiver);
    return trip;
}

static inline struct trip top_k_trip(const char *members, struct sparsified tensor)
{
    const struct as_grace_config grace = gathered(FORMAT("'compressor':'topk',%s", members));
    return round_trip(&grace, tensor);
}

#endif
