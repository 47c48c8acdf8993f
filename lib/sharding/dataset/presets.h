/* The tables of as-synth's presets. */
#ifndef AS_SHARDING_DATASET_PRESETS_H
#define AS_SHARDING_DATASET_PRESETS_H

#include "sharding/dataset/catalog.h"

enum as_preset {
    AS_PRESET_META,
    AS_PRESET_DLRM_DCNV2,
    AS_PRESET_7TABLE,
    AS_PRESET_180TABLE,
    AS_PRESET_510TABLE,
};
extern const char *const as_preset_names[];

/* A number that is 0 was not given. Only Meta's preset reads the last two. */
struct as_preset_options {
    int64_t batch_size, max_rows;
    int64_t num_tables;
    uint64_t seed;
};

/* Fills an empty catalog. Its bins are those of a batch of the given size, from tables that have
 * the capped rows. Free it after a failure too. */
bool as_preset_list(enum as_preset preset, const struct as_preset_options *options,
                    struct as_catalog *catalog, struct as_error *err);

#endif
