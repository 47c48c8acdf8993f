/* MLPerf Training's DLRM-DCNv2: Criteo Terabyte's 26 categorical features, with MLPerf's multi-hot
 * sizes. No reuse statistics are published, so the ids are uniform. */
#include "sharding/dataset/presets.h"

static bool add_tables(const struct as_preset *preset, const struct as_preset_options *options,
                       struct as_catalog *catalog, struct as_error *err)
{
    (void)preset;
    static const struct {
        int64_t rows;
        double pooling_factor;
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
        struct as_table_config *table = as_catalog_add(catalog, name, err);
        if (!table)
            return false;
        table->rows = AS_MIN(tables[t].rows, options->max_rows);
        table->dim = 128;
        table->feature.pooling_factor = tables[t].pooling_factor;
        table->has_pooling_factor = true;
    }
    return true;
}

const struct as_preset as_preset_dlrm_dcnv2 = {.add_tables = add_tables};
