/* Checks the statistics of as-synth's presets, and that a real batch could have their bins. */
#include "core/names.h"
#include "sharding/dataset/ids.h"
#include "sharding/dataset/presets.h"
#include "sharding/dataset/reuse.h"
#include "tests/check.h"

static struct as_catalog build_catalog(const char *name, struct as_preset_options options)
{
    struct as_catalog catalog = {0};
    int preset;
    CHECK_OK(as_parse_choice(name, "the preset", as_preset_names, &preset, &err) &&
             as_preset_build_catalog(as_presets[preset], options, &catalog, &err));
    return catalog;
}

static int64_t lookups_of(const struct as_catalog *catalog, const struct as_table_config *table)
{
    return llround(table->feature.pooling_factor * (double)catalog->batch_size);
}

struct running_moments {
    double count, sum, squares;
};

static void add(struct running_moments *m, double value)
{
    m->count++;
    m->sum += value;
    m->squares += value * value;
}

static double mean(struct running_moments m)
{
    return m.sum / m.count;
}

static double std_dev(struct running_moments m)
{
    return sqrt(m.squares / m.count - mean(m) * mean(m));
}

/* The mean and standard deviation of each bin over Meta's real tables at batch 65,536, as
 * NeuroShard's cost networks record them. */
static const double real_means[AS_BINS] = {.225, .104, .126, .106, .082, .056, .039, .033, .031,
                                           .027, .027, .022, .019, .015, .006, .008, .033};
static const double real_std_devs[AS_BINS] = {.227, .069, .092, .076, .059, .051, .048, .057, .067,
                                              .064, .074, .069, .070, .081, .043, .051, .123};

TEST(the_meta_preset_has_the_real_means_and_standard_deviations)
{
    for (uint64_t seed = 0; seed < 5; seed++) {
        struct as_catalog catalog = build_catalog("meta", (struct as_preset_options){.seed = seed});
        struct running_moments rows = {0}, pooling = {0}, bins[AS_BINS] = {0};
        int without_ids = 0, typical = 0;
        for (struct as_table_config *t = catalog.tables; t < catalog.tables + catalog.count; t++) {
            bool is_typical = true;
            add(&rows, (double)t->rows);
            add(&pooling, t->feature.pooling_factor);
            for (int k = 0; k < AS_BINS; k++) {
                add(&bins[k], t->feature.bins[k]);
                is_typical &= fabs(t->feature.bins[k] - real_means[k]) <= 3 * real_std_devs[k];
            }
            without_ids += t->feature.pooling_factor == 0;
            typical += is_typical;
        }
        as_catalog_free(&catalog);

        check_context("seed %" PRIu64, seed);
        CHECK_EQUAL(rows.count, 856);
        CHECK_EQUAL(without_ids, 36);
        CHECK(typical > 0.7 * 856);
        CHECK_NEAR(mean(rows), 4.107e6, 0.01e6);
        CHECK_NEAR(std_dev(rows), 3.13e6, 0.01e6);
        CHECK_NEAR(mean(pooling), 15.81, 0.05);
        CHECK_NEAR(std_dev(pooling), 25.6, 0.1);
        for (int k = 0; k < AS_BINS; k++) {
            check_context("seed %" PRIu64 ", bin %d", seed, k);
            CHECK_NEAR(mean(bins[k]), real_means[k], 0.02);
            CHECK_NEAR(std_dev(bins[k]), real_std_devs[k], 0.03);
        }
    }
}

/* Meta's locality_stats.txt has 6.9 lookups per distinct id, and 47.3% of the distinct ids occur
 * once. */
TEST(the_meta_preset_has_the_real_reuse)
{
    struct as_catalog catalog = build_catalog("meta", (struct as_preset_options){0});
    double lookups = 0, distinct = 0, once = 0;
    for (struct as_table_config *t = catalog.tables; t < catalog.tables + catalog.count; t++) {
        if (lookups_of(&catalog, t) == 0)
            continue;
        struct as_reuse reuse = as_reuse_fit(t->feature.bins, t->rows, lookups_of(&catalog, t));
        lookups += (double)lookups_of(&catalog, t);
        once += (double)reuse.distinct[0];
        for (int k = 0; k < AS_BINS; k++)
            distinct += (double)reuse.distinct[k];
    }
    as_catalog_free(&catalog);
    CHECK_NEAR(lookups / distinct, 6.9, 0.7);
    CHECK_NEAR(once / distinct, 0.473, 0.03);
}

static void check_feasible(const struct as_table_config *table, int64_t lookups)
{
    if (lookups == 0) {
        CHECK_EQUAL(as_bins_total(table->feature.bins), 0);
        return;
    }
    CHECK_NEAR(as_bins_total(table->feature.bins), 1, 1e-9);
    struct as_reuse reuse = as_reuse_fit(table->feature.bins, table->rows, lookups);
    int64_t distinct = 0;
    for (int k = 0; k < AS_BINS; k++)
        distinct += reuse.distinct[k];
    CHECK(distinct <= table->rows);
    for (int k = 0; k < AS_BINS; k++) {
        CHECK_NEAR((double)reuse.distinct[k] / (double)distinct, table->feature.bins[k], 1e-5);
        CHECK(reuse.lookups[k] >= reuse.distinct[k] * as_bin_min_count(k));
        CHECK(reuse.lookups[k] <= reuse.distinct[k] * as_bin_max_count(k) || k == AS_BINS - 1);
    }
}

TEST(a_preset_has_bins_that_its_rows_and_ids_allow)
{
    const char *const presets[] = {"meta", "7table", "180table", "510table"};
    const struct as_preset_options sizes[] = {{.batch_size = 65536},
                                              {.batch_size = 4096},
                                              {.batch_size = 4096, .max_rows = 1000},
                                              {.batch_size = 64, .max_rows = 20000},
                                              {.batch_size = 1}};
    for (size_t p = 0; p < AS_COUNT(presets); p++) {
        for (size_t s = 0; s < AS_COUNT(sizes); s++) {
            struct as_catalog catalog = build_catalog(presets[p], sizes[s]);
            for (size_t t = 0; t < catalog.count; t++) {
                check_context("%s, sizes %zu, table %zu", presets[p], s, t);
                check_feasible(&catalog.tables[t], lookups_of(&catalog, &catalog.tables[t]));
            }
            as_catalog_free(&catalog);
        }
    }
}

/* The expectation is summed row by row, whereas the preset works with classes of rows. */
TEST(an_embark_preset_has_the_reuse_of_its_zipf_law)
{
    enum { ROWS = 1000000 };
    struct as_catalog catalog =
        build_catalog("7table", (struct as_preset_options){.max_rows = ROWS});
    double total = 0;
    for (int rank = 1; rank <= ROWS; rank++)
        total += pow(rank, -1.1);
    for (size_t t = 0; t < catalog.count; t++) {
        const double lookups = (double)lookups_of(&catalog, &catalog.tables[t]);
        double distinct = 0, once = 0;
        for (int rank = 1; rank <= ROWS; rank++) {
            const double rate = lookups * pow(rank, -1.1) / total;
            distinct += -expm1(-rate);
            once += rate * exp(-rate);
        }
        check_context("table %zu", t);
        CHECK_NEAR(catalog.tables[t].feature.bins[0], once / distinct, 0.005);
    }
    as_catalog_free(&catalog);
}
