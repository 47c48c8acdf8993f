/* Tests the statistics of ids, and the generation of ids from statistics. */
#include "sharding/dataset/popularity.h"
#include "sharding/dataset/synthetic_ids.h"
#include "tests/check.h"

TEST(bin_edges_are_powers_of_two)
{
    CHECK(as_bin_of(1) == 0 && as_bin_of(2) == 1 && as_bin_of(3) == 2 && as_bin_of(4) == 2);
    CHECK(as_bin_of(32768) == 15 && as_bin_of(32769) == 16 && as_bin_of(1 << 30) == 16);
}

/* Independent draws, with a skew of 0 for uniform ones and 1 for about Zipf's law. */
static struct as_ids draw_ids(int64_t rows, int64_t samples, int64_t count, double skew)
{
    struct as_ids ids;
    CHECK_OK(as_ids_allocate(&ids, samples, count, &err));
    for (int64_t i = 0; i < count; i++) {
        double u = as_random_real(&rng),
               rank = skew == 1 ? pow((double)rows, u) - 1 : (double)rows * pow(u, 1 / (1 - skew));
        ids.ids[i] = (uint32_t)fmin(rank, (double)rows - 1);
    }
    return ids;
}

static struct as_feature stats_of(struct as_ids ids)
{
    struct as_feature feature = {0};
    CHECK_OK(as_ids_compute_stats(&ids, &feature, &err));
    as_ids_free(&ids);
    return feature;
}

static struct as_ids generate(const struct as_feature *feature, int64_t rows, int64_t samples)
{
    struct as_ids ids;
    CHECK_OK(as_generate_ids(feature, 0, rows, samples, 0, &ids, &err));
    CHECK_EQUAL(ids.count, round(feature->pooling_factor * (double)samples));
    CHECK_EQUAL(ids.offsets[samples], ids.count);
    CHECK_EQUAL(as_ids_rows_needed(&ids), ids.count > 0 ? rows : 0);
    return ids;
}

TEST(generated_ids_reproduce_counted_statistics_exactly)
{
    for (int trial = 0; trial < 200; trial++) {
        int64_t rows = random_in(1, (int64_t)1 << random_in(0, 24)), samples = random_in(1, 2000);
        struct as_feature real =
            stats_of(draw_ids(rows, samples, random_in(1, (int64_t)1 << random_in(0, 16)),
                              (double)random_in(0, 4) / 4));
        struct as_feature again = stats_of(generate(&real, rows, samples));
        check_context("trial %d", trial);
        CHECK_EQUAL(again.pooling_factor, real.pooling_factor);
        for (int k = 0; k < AS_BINS; k++)
            CHECK_NEAR(again.bins[k], real.bins[k], 1e-12);
    }
}

TEST(rounded_bins_are_reproduced_closely)
{
    struct as_feature typed = {.pooling_factor = 14.2,
                               .bins = {0.4731, 0.152, 0.139, 0.112, 0.072, 0.032, 0.011, 0.005},
                               .bins_batch_size = 4096};
    struct as_feature again = stats_of(generate(&typed, 4000000, 4096));
    for (int k = 0; k < AS_BINS; k++)
        CHECK_NEAR(again.bins[k], typed.bins[k], 0.003);
}

TEST(contradictory_statistics_still_give_a_valid_batch)
{
    for (int trial = 0; trial < 500; trial++) {
        struct as_feature feature = {.pooling_factor =
                                         ldexp(as_random_real(&rng), (int)random_in(-6, 6)),
                                     .bins_batch_size = random_in(1, 300)};
        double share = as_random_real(&rng);
        feature.bins[random_in(0, AS_BINS - 1)] += share;
        feature.bins[random_in(0, AS_BINS - 1)] += 1 - share;
        check_context("trial %d", trial);
        struct as_ids ids = generate(&feature, random_in(1, (int64_t)1 << random_in(0, 20)),
                                     trial % 2 ? feature.bins_batch_size : random_in(1, 300));
        as_ids_free(&ids);
    }
}

static double count_distinct(struct as_ids ids, int64_t rows)
{
    char *seen = check_alloc((size_t)rows, 1);
    double distinct = 0;
    for (uint32_t i = 0; i < ids.count; i++) {
        distinct += !seen[ids.ids[i]];
        seen[ids.ids[i]] = 1;
    }
    as_ids_free(&ids);
    return distinct;
}

TEST(fitted_popularity_holds_at_other_batches)
{
    static const int64_t sizes[] = {300, 20000, 1000000}, batches[] = {256, 32768};
    for (size_t i = 0; i < AS_COUNT(sizes); i++) {
        for (int halves = 0; halves <= 2; halves++) {
            struct as_feature feature = stats_of(draw_ids(sizes[i], 4096, 40960, halves / 2.0));
            for (size_t b = 0; b < AS_COUNT(batches); b++) {
                double truth =
                    count_distinct(draw_ids(sizes[i], 1, 10 * batches[b], halves / 2.0), sizes[i]);
                check_context("%" PRId64 " rows, skew %g, batch %" PRId64, sizes[i], halves / 2.0,
                              batches[b]);
                CHECK_NEAR(count_distinct(generate(&feature, sizes[i], batches[b]), sizes[i]),
                           truth, (b ? 0.15 : 0.08) * truth);
            }
        }
    }
}

TEST(hot_rows_are_scattered_and_tables_differ)
{
    struct as_feature feature = {.pooling_factor = 10, .bins = {[4] = 1}, .bins_batch_size = 4096};
    struct as_ids first = generate(&feature, 1000000, 4096),
                  again = generate(&feature, 1000000, 4096);
    feature.id = 1;
    struct as_ids other = generate(&feature, 1000000, 4096);
    double eighths[8] = {0};
    for (uint32_t i = 0; i < first.count; i++)
        eighths[first.ids[i] / 125000]++;
    for (int e = 0; e < 8; e++)
        CHECK_NEAR(eighths[e], first.count / 8.0, first.count / 40.0);
    CHECK(memcmp(first.ids, again.ids, first.count * sizeof *first.ids) == 0);
    CHECK(memcmp(first.ids, other.ids, first.count * sizeof *first.ids) != 0);
    as_ids_free(&first);
    as_ids_free(&again);
    as_ids_free(&other);
}

TEST(a_shard_sees_its_own_ids)
{
    const struct as_ids whole = {
        .samples = 3,
        .count = 6,
        .offsets = (uint32_t[]){0, 2, 5, 6},
        .ids = (uint32_t[]){7, 1, 5, 9, 4, 6},
    };
    const struct as_range samples = {.first = 1, .end = 3}, rows = {.first = 5, .end = 9};
    struct as_ids slice;
    CHECK_OK(as_ids_slice(&whole, samples, rows, &slice, &err));
    CHECK(slice.samples == 2 && slice.count == 2 && slice.offsets[1] == 1 && slice.offsets[2] == 2);
    CHECK(slice.ids[0] == 0 && slice.ids[1] == 1);
    as_ids_free(&slice);
}
