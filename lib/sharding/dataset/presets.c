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

/* Whole numbers of ids, rounded from the hottest down. The ids seen once take up the rounding, so
 * that a batch with just these bins and lookups exists. */
void as_preset_set_bins(struct as_table_config *listing, const struct as_popularity *popularity,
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

bool as_preset_build_catalog(const struct as_preset *preset, struct as_preset_options options,
                    struct as_catalog *catalog, struct as_error *err)
{
    options.max_rows = options.max_rows ? options.max_rows : AS_MAX_ROWS;
    options.num_tables = options.num_tables ? options.num_tables : preset->num_tables;
    catalog->batch_size = options.batch_size ? options.batch_size : AS_DEFAULT_BATCH;
    return preset->list(preset, &options, catalog, err);
}
