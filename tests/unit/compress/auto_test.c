/* Tests the codecs of 'deepreduce': 'auto', and their range coder. */
#include "compress/range_coder.h"
#include "tests/unit/compress/codec_roundtrip.h"

static double entropy_of(double probability)
{
    return -probability * log2(probability) - (1 - probability) * log2(1 - probability);
}

TEST(range_coded_bits_cost_about_their_entropy)
{
    enum { COUNT = 100000 };
    static const double probabilities[] = {0.002, 0.1, 0.5, 0.97};
    bool *bits = check_alloc(COUNT, sizeof *bits);
    for (size_t c = 0; c < AS_COUNT(probabilities); c++) {
        struct as_strbuf text = {0};
        struct as_bit_writer w = writer_after_prefix(&text);
        struct as_range_encoder e = as_range_encoder_start(&w);
        struct as_bit_model sender = {0}, receiver = {0};
        int ones = 0;
        for (int i = 0; i < COUNT; i++) {
            ones += bits[i] = as_random_real(&rng) < probabilities[c];
            as_range_put(&e, &sender, bits[i]);
        }
        as_range_encoder_finish(&e);
        const struct encoded_bytes encoded = finish_encoding(&w);
        CHECK_NEAR(8.0 * (double)encoded.length / COUNT, entropy_of((double)ones / COUNT), 0.005);

        struct as_bit_reader r = {.bytes = encoded.bytes, .length = encoded.length + 8};
        struct as_range_decoder d = as_range_decoder_start(&r);
        for (int i = 0; i < COUNT; i++)
            CHECK(as_range_get(&d, &receiver) == bits[i]);
        CHECK(as_range_decoder_finish(&d, &r) && r.position == 8 * encoded.length);
    }
}

TEST(range_coded_numbers_of_every_length_round_trip)
{
    for (int trial = 0; trial < 2000; trial++) {
        uint32_t numbers[40];
        const int64_t count = random_in(0, 40);
        struct as_length_model lengths[2] = {0};
        struct as_mantissa_model mantissas[2] = {0};
        struct as_strbuf text = {0};
        struct as_bit_writer w = writer_after_prefix(&text);
        struct as_range_encoder e = as_range_encoder_start(&w);
        for (int i = 0; i < count; i++) {
            const int64_t max = UINT32_MAX >> random_in(0, 31);
            numbers[i] = (uint32_t)(trial % 2 ? max : random_in(1, max));
            as_range_put_number(&e, &lengths[0], &mantissas[0], numbers[i]);
        }
        as_range_encoder_finish(&e);
        const struct encoded_bytes encoded = finish_encoding(&w);

        struct as_bit_reader r = {.bytes = encoded.bytes, .length = encoded.length + 8};
        struct as_range_decoder d = as_range_decoder_start(&r);
        for (int i = 0; i < count; i++)
            CHECK(as_range_get_number(&d, &lengths[1], &mantissas[1]) == numbers[i]);
        CHECK(as_range_decoder_finish(&d, &r) && r.position == 8 * encoded.length);
    }
}

TEST(auto_values_stay_within_max_error)
{
    static const double bounds[] = {1e-9, 1e-6, 1e-4, 0.01, 0.075, 0.3, 0.9};
    for (enum value_distribution distribution = 0; distribution < DISTRIBUTIONS; distribution++)
        for (size_t b = 0; b < AS_COUNT(bounds); b++)
            for (int size = 0; size <= 12; size++) {
                const uint32_t count = (uint32_t)random_in(1, 1 << size);
                check_context("distribution %d, bound %g, %" PRIu32 " values", distribution,
                              bounds[b], count);
                const float *values = draw_values(distribution, count);
                const struct encoded_bytes encoded = values_round_trip(
                    AS_VALUE_AUTO, &(struct as_grace_config){.max_error = bounds[b]}, values,
                    count);
                CHECK(relative_error(encoded.decoded, values, count) <= bounds[b]);
                CHECK(encoded.length <= 12 + count * sizeof *values);
                for (uint32_t i = 0; i < count; i++)
                    CHECK((double)encoded.decoded[i] * values[i] >= 0);
            }
}

/* The rate-distortion bound for normal values is log2(1 / error) bits each, and a scalar
 * quantizer needs a quarter of a bit more. */
TEST(auto_values_approach_the_rate_distortion_bound)
{
    enum { COUNT = 50000 };
    static const double bounds[] = {0.005, 0.075, 0.3};
    const float *values = draw_values(NORMAL, COUNT);
    for (size_t b = 0; b < AS_COUNT(bounds); b++) {
        const struct encoded_bytes encoded = values_round_trip(
            AS_VALUE_AUTO, &(struct as_grace_config){.max_error = bounds[b]}, values, COUNT);
        CHECK_NEAR(8.0 * (double)encoded.length / COUNT, 0.25 - log2(bounds[b]), 0.08);
    }
}

TEST(auto_encodes_equal_values_in_a_few_bytes)
{
    CHECK(values_round_trip(AS_VALUE_AUTO, &default_grace, draw_values(ALL_ZERO, 10000), 10000)
              .length < 12);
    CHECK(values_round_trip(AS_VALUE_AUTO, &default_grace, draw_values(ALL_EQUAL, 10000), 10000)
              .length < 20);
}

TEST(auto_indices_approach_the_entropy_of_scattered_elements_and_rows)
{
    enum { ROWS = 100000 };
    static const struct {
        double density;
        uint32_t width;
    } cases[] = {{0.01, 1}, {0.1, 1}, {0.45, 1}, {0.9, 1}, {0.01, 48}, {0.7, 5}};
    for (size_t c = 0; c < AS_COUNT(cases); c++) {
        const uint32_t width = cases[c].width, elements = ROWS * width;
        uint32_t *indices = check_alloc(elements, sizeof *indices), count = 0;
        for (uint32_t first = 0; first < elements; first += width)
            if (as_random_real(&rng) < cases[c].density)
                for (uint32_t i = 0; i < width; i++)
                    indices[count++] = first + i;
        const size_t length = indices_round_trip(&as_auto_indices, indices, count, elements).length;
        CHECK_NEAR(8.0 * (double)length / ROWS / entropy_of((double)count / elements), 1, 0.04);
    }
}

TEST(auto_compresses_real_gradients_400_times)
{
    enum { HEADER_BYTES = 22 }; /* more than a message and its frame add */
    for (int i = 0; i < REAL_GRADIENTS; i++) {
        const struct kept_entries kept = real_entries(i, false);
        const struct encoded_bytes indices =
            indices_round_trip(&as_auto_indices, kept.indices, kept.count, kept.elements);
        const struct encoded_bytes values =
            values_round_trip(AS_VALUE_AUTO, &default_grace, kept.values, kept.count);
        CHECK_NEAR((double)(HEADER_BYTES + indices.length + values.length) / 4 / kept.elements, 0,
                   0.0025);
        CHECK_NEAR(relative_error(values.decoded, kept.values, kept.count), 0.074, 0.001);
    }
    const struct kept_entries rows = real_entries(EMBEDDING, true);
    const size_t length =
        indices_round_trip(&as_auto_indices, rows.indices, rows.count, rows.elements).length;
    CHECK_NEAR(8.0 * (double)length / rows.count, 0, 0.005); /* rle takes 0.021 */
}

#define CHECK_BYTES(encoded, literal)                                                              \
    CHECK((encoded).length == sizeof(literal) - 1 &&                                               \
          memcmp((encoded).bytes, literal, (encoded).length) == 0)

/* These bytes define the format: any change to the models needs a new message version. */
TEST(auto_keeps_its_format)
{
    static const uint32_t scattered[] = {3, 9, 100, 101, 4000, 70000};
    const struct encoded_bytes gaps = indices_round_trip(&as_auto_indices, scattered, 6, 1 << 20);
    CHECK_BYTES(gaps, "\x02\x39\x95\xe5\x4c\x1b\xbd\xfa\x02\x3a\x45\x30");

    uint32_t clustered[300];
    for (uint32_t i = 0; i < 300; i++)
        clustered[i] = i + (i < 22 ? 6 : 500);
    const struct encoded_bytes runs = indices_round_trip(&as_auto_indices, clustered, 300, 1 << 20);
    CHECK_BYTES(runs, "\x05\x38\xc0\x14\x00\x39\x12");

    static const float expected[] = {1.1875F, -1.1875F, -1.1875F, 7, 2, -1.1875F};
    struct as_bit_reader r = {.bytes = "\x00\x7d\x4c\x34\xd9\x36\x27", .length = 7};
    float values[6];
    CHECK_OK(as_value_codecs[AS_VALUE_AUTO].decode(&r, 6, values, &arena, &err));
    for (int i = 0; i < 6; i++)
        CHECK_EQUAL(values[i], expected[i]);
}
