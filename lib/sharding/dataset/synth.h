/* as-synth: makes a data folder from statistics. */
#ifndef AS_SHARDING_DATASET_SYNTH_H
#define AS_SHARDING_DATASET_SYNTH_H

#include "sharding/dataset/folder.h"
#include "sharding/dataset/presets.h"

struct as_synth_options {
    int preset;         /* or AS_UNSET, which means Meta's unless there is a list */
    const char *list;   /* a table list to take the statistics from, or NULL */
    int64_t num_tables; /* of Meta's preset; 0 for its own 856 */
    bool trace;         /* also write one batch of ids */
    struct as_folder_options folder;
};

struct as_synth_options as_synth_defaults(void);
bool as_synth(const struct as_synth_options *options, const struct as_observer *observer,
              struct as_error *err);

#endif
