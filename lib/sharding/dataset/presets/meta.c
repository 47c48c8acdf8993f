/* A stand-in for Meta's 856 tables (dlrm_datasets, 2021). The tables are synthetic. The
 * distributions below are fitted to the published statistics of the real ones, which as-synth(1)
 * lists. */
#include "sharding/dataset/presets.h"

#include "core/random.h"

#include <math.h>

enum { META_TABLES = 856, META_WITHOUT_IDS = 36, META_BATCH = 65536 };

struct quantile_knot {
    double quantile, value;
};

static const struct quantile_knot meta_rows[] = {
    {0, 100}, {0.05, 1e4}, {0.12, 1e6}, {0.5, 3.55e6}, {0.9, 8.6e6}, {1, 12543670},
};
/* The pooling factors of the tables that have any lookups. */
static const struct quantile_knot meta_pooling[] = {
    {0, 0.01}, {0.05, 0.2}, {0.18, 1},   {0.34, 1}, {0.4, 2},
    {0.7, 19}, {0.9, 43.3}, {0.99, 110}, {1, 193},
};
/* Lookups per active row, in one of Meta's batches. */
static const struct quantile_knot meta_reuse[] = {
    {0, 0.4},  {0.1, 0.8},  {0.3, 1},      {0.5, 11},   {0.7, 24},
    {0.8, 58}, {0.9, 2000}, {0.97, 29000}, {1, 160000},
};
/* Among the active rows, popularity follows a power law that is flat over this fraction of the
 * hottest. */
static const double meta_exponent = 1.7, meta_flat_share = 0.05;

/* Returns `count` values in random order: `zeros` zeros, and evenly spaced quantiles of a curve
 * that is interpolated geometrically between its knots. The mean, the standard deviation and the
 * maximum therefore do not depend on the seed. */
static double *sample_curve(const struct quantile_knot *curve, size_t count, size_t zeros,
                            struct as_random *random, struct as_mem_arena *arena,
                            struct as_error *err)
{
    uint32_t *order;
    double *values;
    if (!AS_ARENA_NEW(arena, order, count, err) || !AS_ARENA_NEW(arena, values, count, err))
        return NULL;
    for (size_t i = 0; i < count; i++)
        order[i] = (uint32_t)i;
    as_random_sample(random, order, count, count);
    for (size_t i = 0, steps = count - zeros - 1; i <= steps; i++) {
        double quantile = steps > 0 ? (double)i / (double)steps : 0.5;
        while (quantile > curve[1].quantile)
            curve++;
        double fraction = (quantile - curve[0].quantile) / (curve[1].quantile - curve[0].quantile);
        values[order[i]] = curve[0].value * pow(curve[1].value / curve[0].value, fraction);
    }
    return values;
}

static bool add_tables(const struct as_preset *preset, const struct as_preset_options *options,
                       struct as_catalog *catalog, struct as_error *err)
{
    (void)preset;
    const size_t count = (size_t)options->num_tables;
    const size_t without_ids = count * META_WITHOUT_IDS / META_TABLES;
    struct as_random random = as_random_stream(options->seed, "meta");
    const double *rows, *pooling, *reuse;
    if (!(rows = sample_curve(meta_rows, count, 0, &random, &catalog->arena, err)) ||
        !(pooling =
              sample_curve(meta_pooling, count, without_ids, &random, &catalog->arena, err)) ||
        !(reuse = sample_curve(meta_reuse, count, 0, &random, &catalog->arena, err)))
        return false;

    for (size_t t = 0; t < count; t++) {
        struct as_table_config *table = as_catalog_add(catalog, NULL, err);
        struct as_popularity popularity;
        if (!table)
            return false;
        double lookups = round(pooling[t] * (double)catalog->batch_size);
        table->rows = AS_MIN(llround(rows[t]), options->max_rows);
        table->feature.pooling_factor = lookups / (double)catalog->batch_size;
        table->has_pooling_factor = true;
        int64_t active_rows = llround(fmax(pooling[t] * META_BATCH / reuse[t], 1));
        active_rows = AS_MIN(active_rows, table->rows);
        as_popularity_zipf(&popularity, active_rows, meta_exponent,
                           meta_flat_share * (double)active_rows);
        as_preset_set_bins(table, &popularity, catalog->batch_size);
    }
    return true;
}

const struct as_preset as_preset_meta = {.add_tables = add_tables, .num_tables = META_TABLES};
