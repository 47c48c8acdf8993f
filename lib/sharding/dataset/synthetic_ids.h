/* Generates synthetic ids for a table that has statistics but no trace. */
#ifndef AS_SHARDING_DATASET_SYNTHETIC_IDS_H
#define AS_SHARDING_DATASET_SYNTHETIC_IDS_H

#include "sharding/dataset/ids.h"

/* Generates a batch of round(pooling_factor * samples) ids. At the batch size at which the bins
 * were counted, the batch has those bins. At any other, it is sampled from the popularity
 * distribution fitted to them. Hot rows are scattered, and the last row is always used, so that
 * importing the batch recovers `rows`. Bag lengths differ by at most one.
 *
 * The result depends only on the arguments. The random stream is keyed by the feature's id, or else
 * its name, or else `position`. Free the ids even after a failure. */
bool as_generate_ids(const struct as_feature *feature, size_t position, int64_t rows,
                     int64_t samples, uint64_t seed, struct as_ids *ids, struct as_error *err);

#endif
