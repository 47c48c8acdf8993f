/* The operations for gradient compression. Top-k is checked against a plain sort. */
#include "dense_fixture.h"
#include "kernels/scalar.h"

#include <stdio.h>
#include <stdlib.h>

static const uint32_t small_counts[] = {0,  1,  2,  3,  4,  5,  7,  8,  9,   15,
                                        16, 17, 31, 32, 33, 63, 64, 65, 129, 1025};

#define FOR_EACH(item, array)                                                                      \
    for (const __typeof__(*(array)) *(item) = (array); (item) < (array) + AS_COUNT(array); (item)++)

/* Vectors to select from */

enum magnitude_pattern {
    SPREAD,
    CLOSE,
    FEW_SIZES,
    HALF_TIED,
    EQUAL,
    ZEROS,
    MOSTLY_ZEROS,
    SUBNORMAL,
    NONFINITE,
    MOSTLY_NANS,
    RISING,
    FALLING,
    ONE_COLUMN,
    PATTERNS
};

static float draw_magnitude(enum magnitude_pattern pattern, uint32_t i, uint32_t count)
{
    const float real = (float)as_random_real(&rng);
    const float nan = as_bits_float((uint32_t)random_in(0x7f800001, 0x7fffffff));
    const float spread = ldexpf(1 + real, (int)random_in(-20, 3));
    switch (pattern) {
    case CLOSE:
        return 1 + (float)random_in(0, 600) * 0x1p-23F;
    case FEW_SIZES:
        return (float)random_in(0, 4);
    case HALF_TIED:
        return real < 0.5F ? 1 : spread;
    case EQUAL:
        return 0.25F;
    case ZEROS:
        return 0;
    case MOSTLY_ZEROS:
        return real < 0.005F ? spread : 0;
    case SUBNORMAL:
        return as_bits_float((uint32_t)random_in(0, 3));
    case NONFINITE:
        return real < 0.02F ? nan : real < 0.12F ? INFINITY : spread;
    case MOSTLY_NANS:
        return real < 0.7F ? nan : spread;
    case RISING:
        return (float)i;
    case FALLING:
        return (float)(count - i);
    case ONE_COLUMN:
        return i % 64 == 0 ? 100 + real : real;
    default:
        return spread;
    }
}

static float *draw(enum magnitude_pattern pattern, uint32_t count)
{
    float *x = check_alloc(count + 1, sizeof *x);
    check_context("pattern %d", (int)pattern);
    for (uint32_t i = 0; i < count; i++)
        x[i] = copysignf(draw_magnitude(pattern, i, count), (float)random_in(-1, 0));
    return x;
}

/* The reference */

static int by_rank(const void *first, const void *second, void *x)
{
    const uint32_t i = *(const uint32_t *)first, j = *(const uint32_t *)second;
    const float a = fabsf(((float *)x)[i]), b = fabsf(((float *)x)[j]);
    const int order = isnan(a) || isnan(b) ? !!isnan(b) - !!isnan(a) : AS_COMPARE(b, a);
    return order ? order : AS_COMPARE(i, j);
}

struct ranked_vector {
    float *x;
    uint32_t count;
    uint32_t *order, *ranks; /* inverse permutations; the largest is first */
};

static struct ranked_vector rank(float *x, uint32_t count)
{
    const struct ranked_vector r = {.x = x,
                                    .count = count,
                                    .order = check_alloc(count + 1, sizeof *r.order),
                                    .ranks = check_alloc(count + 1, sizeof *r.ranks)};
    for (uint32_t i = 0; i < count; i++)
        r.order[i] = i;
    qsort_r(r.order, count, sizeof *r.order, by_rank, x);
    for (uint32_t i = 0; i < count; i++)
        r.ranks[r.order[i]] = i;
    return r;
}

static uint32_t count_at_threshold(struct ranked_vector r, float threshold)
{
    const float largest = r.count ? fabsf(r.x[r.order[0]]) : 0;
    const float least = largest < threshold ? largest : threshold;
    uint32_t count = 0;
    for (uint32_t i = 0; i < r.count; i++)
        count += r.x[i] != 0 && !(fabsf(r.x[i]) < least);
    return count;
}

/* Returns the sum of the kept indices. */
static uint64_t check_topk(struct ranked_vector r, uint32_t k, float threshold)
{
    const uint32_t kept = k ? AS_MIN(k, r.count) : count_at_threshold(r, threshold);
    const size_t bytes = (k ? k : r.count) * sizeof(float);
    const size_t scratch_bytes = dense.ops->topk_scratch_bytes(&dense, r.count);
    dense_reset();
    const struct as_topk s = {.x = dense_bytes(r.x, r.count * sizeof *r.x),
                              .count = r.count,
                              .k = k,
                              .threshold = threshold,
                              .indices = dense_output(bytes),
                              .values = dense_output(bytes),
                              .found = dense_output(sizeof *s.found),
                              .scratch = dense_output(scratch_bytes)};
    dense_upload();
    dense.ops->topk(&dense, &s);
    dense_download();

    const uint32_t *indices = dense_result(s.indices, bytes);
    const float *values = dense_result(s.values, bytes);
    uint64_t sum = 0;
    CHECK_EQUAL(*(const uint32_t *)dense_result(s.found, sizeof *s.found), kept);
    for (uint32_t i = 0; i < r.count; i++) {
        if (r.ranks[i] >= kept)
            continue;
        CHECK_THAT(*indices == i, "keeping %u of %u gave index %u, not %u", kept, r.count, *indices,
                   i);
        CHECK(as_float_bits(*values++) == as_float_bits(r.x[i]));
        sum += *indices++;
    }
    dense_result(s.scratch, scratch_bytes);
    dense_check_rest();
    return sum;
}

/* Top-k and thresholds */

static void check_many_k(struct ranked_vector r)
{
    const uint32_t n = r.count, ks[] = {1, n / 100, n / 10, n / 3, n - n / 8, n - 1, n, n + 3};
    uint32_t last = 0;
    FOR_EACH (k, ks)
        if (*k > last && *k <= n + 3)
            check_topk(r, last = *k, 0);
}

TEST(dense_topk_matches_a_sort_on_short_vectors)
{
    FOR_EACH (count, small_counts)
        for (enum magnitude_pattern pattern = *count % 3; pattern < PATTERNS; pattern += 3)
            check_many_k(rank(draw(pattern, *count), *count));
}

TEST(dense_topk_matches_a_sort_on_long_vectors)
{
    static const uint32_t counts[] = {4096, 4097, 20011};
    for (enum magnitude_pattern pattern = 0; pattern < PATTERNS; pattern++)
        FOR_EACH (count, counts)
            check_many_k(rank(draw(pattern, *count), *count));
    check_many_k(rank(draw(SPREAD, 150001), 150001));
}

TEST(dense_topk_is_right_at_the_ends_of_ties)
{
    static const enum magnitude_pattern patterns[] = {FEW_SIZES, HALF_TIED, MOSTLY_ZEROS,
                                                      NONFINITE};
    static const float tied[] = {0, 1, 4, INFINITY};
    enum { COUNT = 9001 };
    FOR_EACH (pattern, patterns) {
        const struct ranked_vector r = rank(draw(*pattern, COUNT), COUNT);
        FOR_EACH (size, tied) {
            uint32_t above = 0, reaching = 0;
            for (uint32_t i = 0; i < COUNT; i++) {
                above += !(fabsf(r.x[i]) <= *size);
                reaching += !(fabsf(r.x[i]) < *size);
            }
            for (uint32_t step = 0; above < reaching && step < 3; step++) {
                check_topk(r, AS_MAX(above + step, 2) - 1, 0);
                check_topk(r, AS_MAX(reaching + step, 2) - 1, 0);
            }
        }
    }
}

/* The CPU samples these same positions, one in each of 2048 strata. The sampled values are made all
 * too large, all too small, or a mix of both, which leaves too many values between its two
 * guesses. */
TEST(dense_topk_survives_a_misleading_sample)
{
    enum { SAMPLES = 2048, STRATUM = 16, COUNT = SAMPLES * STRATUM };
    static const uint32_t large_in_six[] = {0, 2, 6};
    FOR_EACH (large, large_in_six) {
        float *x = draw(SPREAD, COUNT);
        for (uint32_t i = 0; i < SAMPLES; i++)
            x[i * STRATUM + (as_fmix32(i) >> 16) * STRATUM / 65536] *=
                i % 6 < *large ? 0x1p40F : 0x1p-40F;
        check_many_k(rank(x, COUNT));
    }
}

TEST(dense_thresholds_keep_what_reaches_them_or_the_largest)
{
    static const uint32_t counts[] = {0, 1, 7, 16, 33, 65, 4100};
    static const float thresholds[] = {-1, 0, 0x1p-148F, 1, 1000, INFINITY};
    for (enum magnitude_pattern pattern = 0; pattern < PATTERNS; pattern++)
        FOR_EACH (count, counts) {
            const struct ranked_vector r = rank(draw(pattern, *count), *count);
            FOR_EACH (threshold, thresholds)
                check_topk(r, 0, *threshold);
        }
}

/* An .npy file ends with its elements. */
static float *read_gradient(const char *name, uint32_t count)
{
    const char *path =
        check_shared("oracle/deepreduce", as_mem_arena_format(&arena, &err, "%s.npy", name));
    float *x = check_alloc(count, sizeof *x);
    FILE *file = fopen(path, "rb");
    CHECK_THAT(file, "%s cannot be opened", path);
    const bool is_read = fseek(file, -(long)(count * sizeof *x), SEEK_END) == 0 &&
                         fread(x, sizeof *x, count, file) == count;
    fclose(file);
    CHECK_THAT(is_read, "%s is too short", path);
    return x;
}

TEST(dense_topk_matches_pytorch_on_real_gradients)
{
    static const struct recorded_gradient {
        const char *name;
        uint32_t count, index_sum;
    } gradients[] = {{"resnet20_conv", 36864, 6786395},
                     {"resnet20_all", 269722, 158407255},
                     {"neumf_item_embedding", 215296, 135354746}};
    FOR_EACH (g, gradients) {
        const struct ranked_vector r = rank(read_gradient(g->name, g->count), g->count);
        CHECK_EQUAL(check_topk(r, g->count / 100, 0), g->index_sum);
        check_topk(r, g->count / 10, 0);
    }
}

/* scale_add, gather and scatter round each product before the sum, so they are checked exactly. */

static void check_scale_add(enum as_dtype dtype, uint32_t count, bool accumulate, bool is_in_place)
{
    static const float nonfinite[] = {NAN, INFINITY, -INFINITY};
    const float scale = 0.3F;
    dense_reset();
    const struct as_matrix to = dense_matrix(AS_FP32, 1, count);
    const struct as_matrix from = is_in_place ? to : dense_matrix(dtype, 1, count);
    FOR_EACH (value, nonfinite)
        if (count > 8) {
            set(to, 0, random_in(0, count - 1), *value);
            set(from, 0, random_in(0, count - 1), *value);
        }
    dense_upload();
    dense.ops->scale_add(&dense, to.data, from.data, dtype, count, scale, accumulate);
    dense_download();
    FOR_ELEMENTS (to, r, c) {
        const float old = accumulate && isfinite(before(to, r, c)) ? (float)before(to, r, c) : 0;
        expect_within(to, r, c, scale * (float)before(from, r, c) + old, 0);
    }
    dense_check_rest();
}

TEST(dense_scale_add_drops_old_values_that_are_not_finite)
{
    FOR_DTYPES (dtype)
        FOR_EACH (count, small_counts)
            for (int variant = 0; variant < 6; variant++)
                check_scale_add(dtype, *count, variant % 2, dtype == AS_FP32 && variant < 2);
}

TEST(dense_gathers_and_scatters_touch_only_their_positions)
{
    const float scale = -0.3F;
    FOR_EACH (count, small_counts) {
        const uint32_t length = 3 * *count, *order = rank(draw(SPREAD, length), length).order;
        dense_reset();
        const struct as_matrix from = dense_matrix(AS_FP32, 1, length),
                               to = dense_matrix(AS_FP32, 1, length),
                               values = dense_matrix(AS_FP32, 1, *count);
        const uint32_t *positions = dense_bytes(order, *count * sizeof *order);
        dense_upload();
        dense.ops->gather(&dense, values.data, from.data, positions, *count);
        dense.ops->scatter(&dense, to.data, positions, values.data, *count, scale);
        dense_download();
        for (uint32_t i = 0; i < *count; i++) {
            const float value = (float)before(from, 0, order[i]);
            expect_within(values, 0, i, value, 0);
            expect_within(to, 0, order[i], (float)before(to, 0, order[i]) + scale * value, 0);
        }
        dense_check_rest();
    }
}
