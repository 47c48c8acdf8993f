/* Helpers for the codec tests: checked round trips, random inputs and real gradients. */
#ifndef AS_TESTS_UNIT_COMPRESS_CODEC_ROUNDTRIP_H
#define AS_TESTS_UNIT_COMPRESS_CODEC_ROUNDTRIP_H

#include "compress/arrays.h"
#include "compress/index_codecs.h"
#include "compress/value_codecs.h"
#include "core/file.h"
#include "tests/check.h"

#include <float.h>
#include <stdlib.h>

static const struct as_grace_config default_grace = {
    .degree = 5, .levels = 127, .bucket_size = 512, .quantiles = 128, .max_error = 0.075};

struct encoded_bytes {
    const char *bytes;
    size_t length;
    const float *decoded;
};

#define PREFIX "\xff\xff" /* precedes a codec's output, to expose a stray carry */

static inline struct as_bit_writer writer_after_prefix(struct as_strbuf *text)
{
    struct as_bit_writer w = {.out = text};
    as_put_bits(&w, 0xffff, 16);
    return w;
}

/* Frees the writer's buffer. Eight random bytes follow the returned ones. */
static inline struct encoded_bytes finish_encoding(struct as_bit_writer *w)
{
    CHECK_EQUAL(w->npending % 8, 0);
    as_put_padding(w);
    const size_t length = w->out->length - strlen(PREFIX);
    const uint64_t noise = as_random_next(&rng);
    as_strbuf_add(w->out, (const char *)&noise, sizeof noise);
    const char *copy = as_mem_arena_copy(&arena, w->out->data, w->out->length, &err);
    as_strbuf_free(w->out);
    CHECK(copy && strncmp(copy, PREFIX, strlen(PREFIX)) == 0);
    return (struct encoded_bytes){.bytes = copy + strlen(PREFIX), .length = length};
}

static inline int by_descending_value(const void *a, const void *b)
{
    return AS_COMPARE(*(const float *)b, *(const float *)a);
}

static inline int by_ascending_value(const void *a, const void *b)
{
    return by_descending_value(b, a);
}

/* Returns a copy in the order that the codec requires. */
static inline float *sorted_for_codec(enum as_value_codec codec, const float *values,
                                      uint32_t count)
{
    const enum as_value_order order = as_value_codecs[codec].order;
    float *copy = check_alloc(count, sizeof *copy);
    for (uint32_t i = 0; i < count; i++)
        copy[i] = order == AS_MAGNITUDES_ASCENDING ? fabsf(values[i]) : values[i];
    if (order != AS_VALUES_UNSORTED)
        qsort(copy, count, sizeof *copy,
              order == AS_VALUES_DESCENDING ? by_descending_value : by_ascending_value);
    return copy;
}

/* Checks that decoding gives the finite values that the encoder predicted, and consumes exactly
 * the encoder's bytes. */
static inline struct encoded_bytes values_round_trip(enum as_value_codec codec,
                                                     const struct as_grace_config *grace,
                                                     const float *values, uint32_t count)
{
    const struct as_value_codec_ops *ops = &as_value_codecs[codec];
    float *predicted = check_alloc(count, sizeof(float)),
          *decoded = check_alloc(count, sizeof(float));
    struct as_strbuf text = {0};
    struct as_bit_writer w = writer_after_prefix(&text);
    CHECK_OK(ops->encode(grace, values, count, as_random_next(&rng), &w, predicted, &arena, &err));
    struct encoded_bytes encoded = finish_encoding(&w);

    struct as_bit_reader r = {.bytes = encoded.bytes,
                              .length = encoded.length + (size_t)random_in(0, 8)};
    CHECK_OK(ops->decode(&r, count, decoded, &arena, &err));
    CHECK_EQUAL(r.position, encoded.length * 8);
    CHECK(memcmp(predicted, decoded, count * sizeof *decoded) == 0);
    for (uint32_t i = 0; i < count; i++)
        CHECK(isfinite(decoded[i]));
    encoded.decoded = decoded;
    return encoded;
}

static inline struct encoded_bytes indices_round_trip(const struct as_index_codec_ops *codec,
                                                      const uint32_t *indices, uint32_t count,
                                                      uint32_t elements)
{
    uint32_t *decoded = check_alloc(count, sizeof *decoded);
    struct as_strbuf text = {0};
    struct as_bit_writer w = writer_after_prefix(&text);
    CHECK_OK(codec->encode(indices, count, elements, &w, &arena, &err));
    const struct encoded_bytes encoded = finish_encoding(&w);

    struct as_bit_reader r = {.bytes = encoded.bytes,
                              .length = encoded.length + (size_t)random_in(0, 8)};
    CHECK_OK(codec->decode(&r, count, elements, decoded, &arena, &err));
    CHECK_EQUAL(r.position, encoded.length * 8);
    CHECK(memcmp(indices, decoded, count * sizeof *decoded) == 0);
    return encoded;
}

static inline double relative_error(const float *decoded, const float *values, uint32_t count)
{
    double errors = 0, squares = 0;
    for (uint32_t i = 0; i < count; i++) {
        errors += pow((double)decoded[i] - values[i], 2);
        squares += pow(values[i], 2);
    }
    return errors == 0 ? 0 : sqrt(errors / squares);
}

enum value_distribution {
    NORMAL,
    LONG_TAILED,
    ABOVE_A_CUTOFF,
    ALL_POSITIVE,
    ALL_NEGATIVE,
    ALL_EQUAL,
    ALL_ZERO,
    FEW_VALUES,
    MOSTLY_ZERO,
    NEAR_FLT_MAX,
    SUBNORMAL,
    ANY_EXPONENT,
    DISTRIBUTIONS
};

static inline float *draw_values(enum value_distribution distribution, uint32_t count)
{
    float *values = check_alloc(count, sizeof *values);
    for (uint32_t i = 0; i < count; i++) {
        const double x = as_random_normal(&rng);
        const double samples[DISTRIBUTIONS] = {
            [NORMAL] = x,
            [LONG_TAILED] = x * exp(2 * as_random_normal(&rng)),
            [ABOVE_A_CUTOFF] = x + copysign(3, x),
            [ALL_POSITIVE] = fabs(x),
            [ALL_NEGATIVE] = -fabs(x),
            [ALL_EQUAL] = -0.3,
            [ALL_ZERO] = copysign(0, x),
            [FEW_VALUES] = round(x),
            [MOSTLY_ZERO] = x > 2 ? x : 0,
            [NEAR_FLT_MAX] = fmin(fmax(x, -1), 1) * FLT_MAX,
            [SUBNORMAL] = x * 5 * FLT_TRUE_MIN,
            [ANY_EXPONENT] = ldexp(tanh(x), (int)random_in(-150, 127)),
        };
        values[i] = (float)samples[distribution];
    }
    return values;
}

/* Draws alternating holes and runs of up to `hole` and `run` blocks. Returns the end of the last
 * run. */
static inline uint32_t draw_indices(uint32_t *indices, uint32_t count, int64_t hole, int64_t run,
                                    uint32_t block_size)
{
    uint32_t index = 0;
    for (uint32_t i = 0; i < count;) {
        index += (uint32_t)random_in(0, hole) * block_size;
        for (int64_t left = random_in(1, run) * block_size; left > 0 && i < count; left--)
            indices[i++] = index++;
    }
    return index;
}

enum { CONV, WHOLE_RESNET, EMBEDDING, REAL_GRADIENTS };

struct kept_entries {
    uint32_t elements, count, *indices;
    float *values;
};

/* The top 1% of a recorded gradient, or all of its non-zeros. */
static inline struct kept_entries real_entries(int gradient, bool all_non_zeros)
{
    static const char *const names[] = {"resnet20_conv.npy", "resnet20_all.npy",
                                        "neumf_item_embedding.npy"};
    const char *path = check_shared("oracle/deepreduce", names[gradient]);
    check_context("%s", names[gradient]);
    struct as_arrays arrays = {0};
    CHECK_OK(as_arrays_read(&arrays, path, NULL, &err));
    const float *dense = arrays.items->values;
    const uint32_t elements = arrays.items->elements;
    const float cutoff = all_non_zeros ? 0
                                       : sorted_for_codec(AS_VALUE_DEXP, dense,
                                                          elements)[elements - elements / 100 - 1];

    struct kept_entries kept = {.elements = elements,
                                .indices = check_alloc(elements, sizeof(uint32_t)),
                                .values = check_alloc(elements, sizeof(float))};
    for (uint32_t i = 0; i < elements; i++)
        if (fabsf(dense[i]) > cutoff) {
            kept.indices[kept.count] = i;
            kept.values[kept.count++] = dense[i];
        }
    as_arrays_free(&arrays);
    return kept;
}

#endif
