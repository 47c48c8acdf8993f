/* MLPerf Training's DLRM-DCNv2: Criteo Terabyte's 26 columns, with its multi-hot sizes. It
 * publishes no reuse figures, so the ids are uniform. */
#include "sharding/dataset/presets.h"

static bool list(const struct as_preset *preset, const struct as_preset_options *options,
                 struct as_catalog *catalog, struct as_error *err)
{
    (void)preset;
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
        listing->rows = AS_MIN(tables[t].rows, options->max_rows);
        listing->dim = 128;
        listing->feature.pooling_factor = tables[t].ids;
        listing->has_pooling_factor = true;
    }
    return true;
}

const struct as_preset as_preset_dlrm_dcnv2 = {.list = list};
