/* Three workloads of EMBark (NVIDIA, RecSys 2024), from benchmarks/embedding_collection in HugeCTR.
 * Each is a list of groups of identical tables, terminated by an empty group. */
#include "sharding/dataset/presets.h"

struct table_group {
    int64_t tables, rows, pooling_factor, dim;
};

static const struct table_group embark_7table[] = {
    {1, 10000000, 80, 256},   {1, 400000000, 20, 64},
    {1, 1000000000, 20, 128}, {1, 5000000000, 40, 32},
    {1, 1000000000, 1, 128},  {1, 10000000, 1, 64},
    {1, 10000000, 1, 128},    {0},
};
/* Despite the name, these add up to 177 tables, as they do in HugeCTR. */
static const struct table_group embark_180table[] = {
    {5, 10000, 100, 128},    {5, 4000000, 50, 64},
    {5, 4000000, 30, 64},    {5, 50000000, 50, 32},
    {20, 1000, 50, 128},     {30, 10000, 30, 128},
    {10, 5000000, 20, 256},  {20, 4000000, 20, 128},
    {10, 10, 100, 128},      {10, 1000, 10, 64},
    {10, 10000, 100, 128},   {5, 100000, 100, 64},
    {40, 4000000, 200, 64},  {1, 50000000, 100, 128},
    {1, 500000000, 100, 32}, {0},
};
static const struct table_group embark_510table[] = {
    {100, 1000, 1, 128},    {150, 100000, 1, 128},  {20, 1000000, 1, 128},   {50, 2000000, 1, 128},
    {150, 4000000, 1, 128}, {20, 4000000, 10, 128}, {20, 4000000, 100, 128}, {0},
};
static const double embark_exponent = 1.1;

static bool add_groups(const struct as_preset *preset, const struct as_preset_options *options,
                       struct as_catalog *catalog, struct as_error *err)
{
    for (const struct table_group *group = preset->data; group->tables > 0; group++) {
        for (int64_t t = 0; t < group->tables; t++) {
            struct as_table_config *table = as_catalog_add(catalog, NULL, err);
            struct as_popularity popularity;
            if (!table)
                return false;
            table->rows = AS_MIN(group->rows, options->max_rows);
            table->dim = group->dim;
            table->feature.pooling_factor = (double)group->pooling_factor;
            table->has_pooling_factor = true;
            as_popularity_zipf(&popularity, table->rows, embark_exponent, 0);
            as_preset_set_bins(table, &popularity, catalog->batch_size);
        }
    }
    return true;
}

const struct as_preset as_preset_embark_7table = {.add_tables = add_groups, .data = embark_7table};
const struct as_preset as_preset_embark_180table = {.add_tables = add_groups,
                                                    .data = embark_180table};
const struct as_preset as_preset_embark_510table = {.add_tables = add_groups,
                                                    .data = embark_510table};
