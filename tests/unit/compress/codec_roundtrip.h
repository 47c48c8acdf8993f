/* For the tests of lib/compress/values.h: round trips, damaged bytes, and real gradients. */
#ifndef AS_TESTS_UNIT_COMPRESS_CODEC_ROUNDTRIP_H
#define AS_TESTS_UNIT_COMPRESS_CODEC_ROUNDTRIP_H

#include "core/file.h"
#include "compress/arrays.h"
#include "compress/index_codecs.h"
#include "compress/values.h"
#include "tests/check.h"

#include <float.h>
#include <stdlib.h>

static const struct as_grace_config usual_grace = {
    .degree = 5, .levels = 127, .bucket_size = 512, .quantiles = 128, .max_error = 0.075};

struct coded {
    const char *bytes;
    size_t length;
    const float *decoded;
};

#define LEAD "\xff\xff" /* stands before a codec's bytes, where a stray carry would show */

static inline struct as_bit_writer writer_after_lead(struct as_text *text)
{
    struct as_bit_writer w = {text};
    as_put_bits(&w, 0xffff, 16);
    return w;
}

/* Frees the text. Eight random bytes follow those of the result. */
static inline struct coded coded_from(struct as_bit_writer *w)
{
    CHECK_EQUAL(w->nheld % 8, 0);
    as_put_padding(w);
    const size_t length = w->out->length - strlen(LEAD);
    const uint64_t noise = as_random_next(&rng);
    as_text_add(w->out, (const char *)&noise, sizeof noise);
    const char *copy = as_pool_copy(&pool, w->out->data, w->out->length, &err);
    as_text_free(w->out);
    CHECK(copy && strncmp(copy, LEAD, strlen(LEAD)) == 0);
    return (struct coded){copy + strlen(LEAD), length};
}

static inline int by_descending_value(const void *a, const void *b)
{
    return AS_ORDER(*(const float *)b, *(const float *)a);
}

static inline int by_ascending_value(const void *a, const void *b)
{
    return by_descending_value(b, a);
}

/* A copy, as the codec wants them. */
static inline float *arranged(enum as_value_codec codec, const float *values, uint32_t count)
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

/* Decoding must give the finite values that encoding promised, and stop where that did. */
static inline struct coded values_round_trip(enum as_value_codec codec,
                                             const struct as_grace_config *grace, const float *values,
                                             uint32_t count)
{
    const struct as_value_codec_ops *coding = &as_value_codecs[codec];
    float *promised = check_alloc(count, sizeof(float)),
          *decoded = check_alloc(count, sizeof(float));
    struct as_text text = {0};
    struct as_bit_writer w = writer_after_lead(&text);
    CHECK_OK(coding->encode(grace, values, count, as_random_next(&rng), &w, promised, &pool, &err));
    struct coded coded = coded_from(&w);

    struct as_bit_reader r = {coded.bytes, coded.length + (size_t)random_in(0, 8)};
    CHECK_OK(coding->decode(&r, count, decoded, &pool, &err));
    CHECK_EQUAL(r.at, coded.length * 8);
    CHECK(memcmp(promised, decoded, count * sizeof *decoded) == 0);
    for (uint32_t i = 0; i < count; i++)
        CHECK(isfinite(decoded[i]));
    coded.decoded = decoded;
    return coded;
}

static inline struct coded indices_round_trip(const struct as_index_codec_ops *coding,
                                              const uint32_t *indices, uint32_t count,
                                              uint32_t elements)
{
    uint32_t *decoded = check_alloc(count, sizeof *decoded);
    struct as_text text = {0};
    struct as_bit_writer w = writer_after_lead(&text);
    CHECK_OK(coding->encode(indices, count, elements, &w, &pool, &err));
    const struct coded coded = coded_from(&w);

    struct as_bit_reader r = {coded.bytes, coded.length + (size_t)random_in(0, 8)};
    CHECK_OK(coding->decode(&r, count, elements, decoded, &pool, &err));
    CHECK_EQUAL(r.at, coded.length * 8);
    CHECK(memcmp(indices, decoded, count * sizeof *decoded) == 0);
    return coded;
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

enum value_mix {
    BELL,
    LONG_TAILED,
    ABOVE_A_CUT,
    ALL_POSITIVE,
    ALL_NEGATIVE,
    ALL_EQUAL,
    ALL_ZERO,
    FEW_VALUES,
    MOSTLY_ZERO,
    GIGANTIC,
    SUBNORMAL,
    ANY_EXPONENT,
    VALUE_MIXES
};

static inline float *draw_values(enum value_mix mix, uint32_t count)
{
    float *values = check_alloc(count, sizeof *values);
    for (uint32_t i = 0; i < count; i++) {
        const double x = as_random_normal(&rng);
        const double of_mix[VALUE_MIXES] = {
            [BELL] = x,
            [LONG_TAILED] = x * exp(2 * as_random_normal(&rng)),
            [ABOVE_A_CUT] = x + copysign(3, x),
            [ALL_POSITIVE] = fabs(x),
            [ALL_NEGATIVE] = -fabs(x),
            [ALL_EQUAL] = -0.3,
            [ALL_ZERO] = copysign(0, x),
            [FEW_VALUES] = round(x),
            [MOSTLY_ZERO] = x > 2 ? x : 0,
            [GIGANTIC] = fmin(fmax(x, -1), 1) * FLT_MAX,
            [SUBNORMAL] = x * 5 * FLT_TRUE_MIN,
            [ANY_EXPONENT] = ldexp(tanh(x), (int)random_in(-150, 127)),
        };
        values[i] = (float)of_mix[mix];
    }
    return values;
}

/* Holes and runs of up to these lengths, times the grain. Returns the end of the last run. */
static inline uint32_t draw_indices(uint32_t *indices, uint32_t count, int64_t hole, int64_t run,
                                    uint32_t grain)
{
    uint32_t at = 0;
    for (uint32_t i = 0; i < count;) {
        at += (uint32_t)random_in(0, hole) * grain;
        for (int64_t left = random_in(1, run) * grain; left > 0 && i < count; left--)
            indices[i++] = at++;
    }
    return at;
}

enum { CONV, WHOLE_RESNET, EMBEDDING, REAL_GRADIENTS };

struct kept_entries {
    uint32_t elements, count, *indices;
    float *values;
};

/* The largest hundredth of a gradient, or all its non-zeros. */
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
    const float cut =
        all_non_zeros ? 0 : arranged(AS_VALUE_DEXP, dense, elements)[elements - elements / 100 - 1];

    struct kept_entries kept = {elements, 0, check_alloc(elements, sizeof(uint32_t)),
                                check_alloc(elements, sizeof(float))};
    for (uint32_t i = 0; i < elements; i++)
        if (fabsf(dense[i]) > cut) {
            kept.indices[kept.count] = i;
            kept.values[kept.count++] = dense[i];
        }
    as_arrays_free(&arrays);
    return kept;
}

#endif
