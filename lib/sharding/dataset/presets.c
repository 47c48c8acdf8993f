/* The list of as-synth's presets, and the code that they share. */
#include "sharding/dataset/presets.h"

#include "sharding/dataset/ids.h"

#include <math.h>

/* clang-format off */
#define EACH_PRESET(X) \
    X(meta, "meta") \
    X(dlrm_dcnv2, "dlrm-dcnv2") \
    X(embark_7table, "7table") \
    X(embark_180table, "180table") \
    X(embark_510table, "510table") \
    /* The first is the default. */
/* clang-format on */

#define DECLARE(symbol, name) extern const struct as_preset as_preset_##symbol;
#define LIST(symbol, name) &as_preset_##symbol,
#define NAME(symbol, name) name,
EACH_PRESET(DECLARE)
const struct as_preset *const as_presets[] = {EACH_PRESET(LIST)};
const char *const as_preset_names[] = {EACH_PRESET(NAME) NULL};

/* Rounds each bin to a whole number of ids, from the hottest bin down. The bin of ids seen once
 * absorbs the rounding error, so that some batch has exactly these bins and lookups. */
void as_preset_set_bins(struct as_table_config *table, const struct as_popularity *popularity,
                        int64_t batch_size)
{
    const double lookups = round(table->feature.pooling_factor * (double)batch_size);
    double *bins = table->feature.bins;
    double expected[AS_BINS], cumulative = 0, distinct = 0, min_lookups = 0, max_lookups = 0;
    as_popularity_expected_bins(popularity, lookups, expected);
    for (int k = AS_BINS - 1; k > 0; k--) {
        cumulative += expected[k];
        bins[k] = round(cumulative) - distinct;
        distinct += bins[k];
        min_lookups += bins[k] * (double)as_bin_min_count(k);
        max_lookups += bins[k] * (double)as_bin_max_count(k);
    }
    /* The last bin has no upper bound, so it can absorb any number of lookups. */
    const double needed = bins[AS_BINS - 1] > 0 ? 0 : lookups - max_lookups;
    const double allowed = fmin(lookups - min_lookups, (double)table->rows - distinct);
    bins[0] = fmax(fmin(fmax(round(cumulative + expected[0]) - distinct, needed), allowed), 0);
    distinct += bins[0];
    for (int k = 0; distinct > 0 && k < AS_BINS; k++)
        bins[k] /= distinct;
}

bool as_preset_build_catalog(const struct as_preset *preset, struct as_preset_options options,
                             struct as_catalog *catalog, struct as_error *err)
{
    options.max_rows = options.max_rows ? options.max_rows : AS_MAX_ROWS;
    options.num_tables = options.num_tables ? options.num_tables : preset->num_tables;
    catalog->batch_size = options.batch_size ? options.batch_size : AS_DEFAULT_BATCH;
    return preset->add_tables(preset, &options, catalog, err);
}
