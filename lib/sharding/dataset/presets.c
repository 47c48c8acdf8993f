#include "sharding/dataset/presets.h"

#include "core/random.h"
#include "sharding/dataset/ids.h"
#include "sharding/dataset/popularity.h"

#include <math.h>

const char *const as_preset_names[] = {
    "meta", "dlrm-dcnv2", "7table", "180table", "510table", NULL,
};

/* Gives a listing the bins of a typical batch: whole numbers of ids, rounded from the hottest down.
 * The ids seen once take up the rounding, so that a batch with just these bins and lookups exists.
 */
static void expect_bins(struct as_table_config *listing, const struct as_popularity *popularity,
                        int64_t batch_size)
{
    const double lookups = round(listing->feature.pooling_factor * (double)batch_size);
    double *bins = listing->feature.bins;
    double expected[AS_BINS], so_far = 0, distinct = 0, least = 0, most = 0;
    as_popularity_expected_bins(popularity, lookups, expected);
    for (int k = AS_BINS - 1; k > 0; k--) {
        so_far += expected[k];
        bins[k] = round(so_far) - distinct;
        distinct += bins[k];
        least += bins[k] * (double)as_bin_min_count(k);
        most += bins[k] * (double)as_bin_max_count(k);
    }
    const double needed = bins[AS_BINS - 1] > 0 ? 0 : lookups - most; /* the last bin has no end */
    const double room = fmin(lookups - least, (double)listing->rows - distinct);
    bins[0] = fmax(fmin(fmax(round(so_far + expected[0]) - distinct, needed), room), 0);
    distinct += bins[0];
    for (int k = 0; distinct > 0 && k < AS_BINS; k++)
        bins[k] /= distinct;
}

/* MLPerf Training's DLRM-DCNv2: Criteo Terabyte's 26 columns, with its multi-hot sizes. It
 * publishes no reuse figures, so the ids are uniform. */
static bool list_dlrm_dcnv2(struct as_catalog *catalog, int64_t max_rows, struct as_error *err)
{
    static const struct {
        int64_t rows;
        double ids;
    } tables[] = {
        {40000000, 3}, {39060, 2},     {17295, 1},      {7424, 2},      {20265, 6},   {3, 1},
        {7122, 1},     {1543, 1},      {63, 1},         {40000000, 7},  {3067956, 3}, {405282, 8},
        {10, 1},       {2209, 6},      {11938, 9},      {155, 5},       {4, 1},       {976, 1},
        {14, 1},       {40000000, 12}, {40000000, 100}, {40000000, 27}, {590152, 10}, {12973, 3},
        {108, 1},      {36, 1},
    };
    for (size_t t = 0; t < AS_COUNT(tables); t++) {
        char name[16];
        snprintf(name, sizeof name, "C%zu", t + 1);
        struct as_table_config *listing = as_catalog_add(catalog, name, err);
        if (!listing)
            return false;
        listing->rows = AS_MIN(tables[t].rows, max_rows);
        listing->dim = 128;
        listing->feature.pooling_factor = tables[t].ids;
        listing->has_pooling_factor = true;
    }
    return true;
}

/* Three workloads of EMBark (NVIDIA, RecSys 2024), from benchmarks/embedding_collection in
 * HugeCTR. Each is a list of groups of equal tables, and ends with an empty group. */

struct group {
    int64_t tables, rows, pooling_factor, dim;
};

static const struct group embark_7table[] = {
    {1, 10000000, 80, 256},   {1, 400000000, 20, 64},
    {1, 1000000000, 20, 128}, {1, 5000000000, 40, 32},
    {1, 1000000000, 1, 128},  {1, 10000000, 1, 64},
    {1, 10000000, 1, 128},    {0},
};
/* These add up to 177 tables, in HugeCTR too. */
static const struct group embark_180table[] = {
    {5, 10000, 100, 128},    {5, 4000000, 50, 64},
    {5, 4000000, 30, 64},    {5, 50000000, 50, 32},
    {20, 1000, 50, 128},     {30, 10000, 30, 128},
    {10, 5000000, 20, 256},  {20, 4000000, 20, 128},
    {10, 10, 100, 128},      {10, 1000, 10, 64},
    {10, 10000, 100, 128},   {5, 100000, 100, 64},
    {40, 4000000, 200, 64},  {1, 50000000, 100, 128},
    {1, 500000000, 100, 32}, {0},
};
static const struct group embark_510table[] = {
    {100, 1000, 1, 128},    {150, 100000, 1, 128},  {20, 1000000, 1, 128},   {50, 2000000, 1, 128},
    {150, 4000000, 1, 128}, {20, 4000000, 10, 128}, {20, 4000000, 100, 128}, {0},
};
static const double embark_exponent = 1.1;

static bool list_embark(struct as_catalog *catalog, const struct group *groups, int64_t max_rows,
                        struct as_error *err)
{
    for (const struct group *group = groups; group->tables > 0; group++) {
        for (int64_t t = 0; t < group->tables; t++) {
            struct as_table_config *listing = as_catalog_add(catalog, NULL, err);
            struct as_popularity popularity;
            if (!listing)
                return false;
            listing->rows = AS_MIN(group->rows, max_rows);
            listing->dim = group->dim;
            listing->feature.pooling_factor = (double)group->pooling_factor;
            listing->has_pooling_factor = true;
            as_popularity_zipf(&popularity, listing->rows, embark_exponent, 0);
            expect_bins(listing, &popularity, catalog->batch_size);
        }
    }
    return true;
}

/* Meta's 856 tables (dlrm_datasets, 2021). The tables are invented; the figures below are fitted so
 * that together they meet what is known of the real ones, which as-synth(1) lists. */

enum { META_TABLES = 856, META_WITHOUT_IDS = 36, META_BATCH = 65536 };

struct knot {
    double quantile, value;
};

static const struct knot meta_rows[] = {
    {0, 100}, {0.05, 1e4}, {0.12, 1e6}, {0.5, 3.55e6}, {0.9, 8.6e6}, {1, 12543670},
};
/* Of the tables that have ids. */
static const struct knot meta_pooling[] = {
    {0, 0.01}, {0.05, 0.2}, {0.18, 1},   {0.34, 1}, {0.4, 2},
    {0.7, 19}, {0.9, 43.3}, {0.99, 110}, {1, 193},
};
/* The ids in one of Meta's batches for each row that is in use at all. */
static const struct knot meta_reuse[] = {
    {0, 0.4},  {0.1, 0.8},  {0.3, 1},      {0.5, 11},   {0.7, 24},
    {0.8, 58}, {0.9, 2000}, {0.97, 29000}, {1, 160000},
};
/* Among those rows, popularity is a power law that levels off over this share of the hottest. */
static const double meta_exponent = 1.7, meta_flat_share = 0.05;

/* Some zeros, and evenly spaced quantiles of a curve that is geometric between its knots, all in
 * random order. The mean, the spread and the maximum therefore do not depend on the seed. */
static double *sample_curve(const struct knot *curve, size_t count, size_t zeros,
                            struct as_random *random, struct as_pool *pool, struct as_error *err)
{
    uint32_t *order;
    double *values;
    if (!AS_POOL_NEW(pool, order, count, err) || !AS_POOL_NEW(pool, values, count, err))
        return NULL;
    for (size_t i = 0; i < count; i++)
        order[i] = (uint32_t)i;
    as_random_pick(random, order, count, count);
    for (size_t i = 0, steps = count - zeros - 1; i <= steps; i++) {
        double quantile = steps > 0 ? (double)i / (double)steps : 0.5;
        while (quantile > curve[1].quantile)
            curve++;
        double along = (quantile - curve[0].quantile) / (curve[1].quantile - curve[0].quantile);
        values[order[i]] = curve[0].value * pow(curve[1].value / curve[0].value, along);
    }
    return values;
}

static bool list_meta(struct as_catalog *catalog, size_t count, int64_t max_rows, uint64_t seed,
                      struct as_error *err)
{
    const size_t without_ids = count * META_WITHOUT_IDS / META_TABLES;
    struct as_random random = as_random_stream(seed, "meta");
    const double *rows, *pooling, *reuse;
    if (!(rows = sample_curve(meta_rows, count, 0, &random, &catalog->pool, err)) ||
        !(pooling = sample_curve(meta_pooling, count, without_ids, &random, &catalog->pool, err)) ||
        !(reuse = sample_curve(meta_reuse, count, 0, &random, &catalog->pool, err)))
        return false;

    for (size_t t = 0; t < count; t++) {
        struct as_table_config *listing = as_catalog_add(catalog, NULL, err);
        struct as_popularity popularity;
        if (!listing)
            return false;
        double lookups = round(pooling[t] * (double)catalog->batch_size);
        listing->rows = AS_MIN(llround(rows[t]), max_rows);
        listing->feature.pooling_factor = lookups / (double)catalog->batch_size;
        listing->has_pooling_factor = true;
        int64_t used = llround(fmax(pooling[t] * META_BATCH / reuse[t], 1));
        used = AS_MIN(used, listing->rows);
        as_popularity_zipf(&popularity, used, meta_exponent, meta_flat_share * (double)used);
        expect_bins(listing, &popularity, catalog->batch_size);
    }
    return true;
}

bool as_preset_list(enum as_preset preset, const struct as_preset_options *options,
                    struct as_catalog *catalog, struct as_error *err)
{
    const int64_t max_rows = options->max_rows ? options->max_rows : AS_MAX_ROWS;
    catalog->batch_size = options->batch_size ? options->batch_size : AS_DEFAULT_BATCH;
    switch (preset) {
    case AS_PRESET_DLRM_DCNV2:
        return list_dlrm_dcnv2(catalog, max_rows, err);
    case AS_PRESET_7TABLE:
        return list_embark(catalog, embark_7table, max_rows, err);
    case AS_PRESET_180TABLE:
        return list_embark(catalog, embark_180table, max_rows, err);
    case AS_PRESET_510TABLE:
        return list_embark(catalog, embark_510table, max_rows, err);
    case AS_PRESET_META:
        break;
    }
    return list_meta(catalog, options->num_tables ? (size_t)options->num_tables : META_TABLES,
                     max_rows, options->seed, err);
}
