/* The table sets that as-synth --preset generates. To add one, write a file in presets/ that
 * defines
 *
 *     const struct as_preset as_preset_NAME = {.add_tables = ...};
 *
 * and add it to the list in presets.c. presets/dlrm_dcnv2.c is the shortest example. */
#ifndef AS_SHARDING_DATASET_PRESETS_H
#define AS_SHARDING_DATASET_PRESETS_H

#include "sharding/dataset/catalog.h"
#include "sharding/dataset/popularity.h"

/* A size of 0 means that it was not given. */
struct as_preset_options {
    int64_t batch_size, max_rows;
    int64_t num_tables;
    uint64_t seed;
};

struct as_preset {
    /* Adds the tables to a catalog whose batch size is set. max_rows and num_tables have been given
     * their defaults. */
    bool (*add_tables)(const struct as_preset *, const struct as_preset_options *,
                       struct as_catalog *, struct as_error *);
    const void *data;   /* for presets that share an add_tables function */
    int64_t num_tables; /* the default of --num-tables; 0 if the preset ignores it */
};

/* The presets and their NULL-terminated names, in the same order. */
extern const struct as_preset *const as_presets[];
extern const char *const as_preset_names[];

/* Fills an empty catalog. The bins describe a batch of the given size, drawn after the tables are
 * limited to max_rows. Free the catalog after a failure too. */
bool as_preset_build_catalog(const struct as_preset *preset, struct as_preset_options options,
                             struct as_catalog *catalog, struct as_error *err);

/* Sets a table's bins to those of a typical batch. Its rows and pooling factor must be set. */
void as_preset_set_bins(struct as_table_config *table, const struct as_popularity *popularity,
                        int64_t batch_size);

#endif
