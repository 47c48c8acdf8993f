/* The tables of as-synth's presets. To add one, write a file in presets/ that defines
 *
 *     const struct as_preset as_preset_NAME = {.list = ...};
 *
 * and add it to the list in presets.c. presets/dlrm_dcnv2.c is the shortest example. */
#ifndef AS_SHARDING_DATASET_PRESETS_H
#define AS_SHARDING_DATASET_PRESETS_H

#include "sharding/dataset/catalog.h"
#include "sharding/dataset/popularity.h"

/* A number that is 0 was not given. */
struct as_preset_options {
    int64_t batch_size, max_rows;
    int64_t num_tables;
    uint64_t seed;
};

struct as_preset {
    /* Adds the tables to a catalog that has its batch size. max_rows and num_tables are set. */
    bool (*list)(const struct as_preset *, const struct as_preset_options *, struct as_catalog *,
                 struct as_error *);
    const void *data;   /* for presets that share that function */
    int64_t num_tables; /* the default of --num-tables; 0 if the preset does not read it */
};

/* In the same order. The names end with NULL. */
extern const struct as_preset *const as_presets[];
extern const char *const as_preset_names[];

/* Fills an empty catalog. Its bins are those of a batch of the given size, from tables that have
 * the capped rows. Free it after a failure too. */
bool as_preset_build_catalog(const struct as_preset *preset, struct as_preset_options options,
                    struct as_catalog *catalog, struct as_error *err);

/* Gives a listing, which has its rows and pooling factor, the bins of a typical batch. */
void as_preset_set_bins(struct as_table_config *listing, const struct as_popularity *popularity,
                        int64_t batch_size);

#endif
