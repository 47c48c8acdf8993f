/* Synthetic ids, for a table that has statistics but no trace. */
#ifndef AS_SHARDING_DATASET_SYNTHETIC_IDS_H
#define AS_SHARDING_DATASET_SYNTHETIC_IDS_H

#include "sharding/dataset/ids.h"

/* A batch with the feature's pooling factor, as nearly as a whole number of ids allows. At the
 * batch that its bins were counted at it has those bins; at another, it is drawn from the
 * popularity fitted to them. Hot rows are scattered, and the last row is always among those used,
 * so that importing the batch gives `rows` back. Bags differ in length by at most one.
 *
 * The ids depend only on the arguments; of the feature's identity, on its id, or else its name, or
 * else `position`. Free them after a failure too. */
bool as_generate_ids(const struct as_feature *feature, size_t position, int64_t rows,
                     int64_t samples, uint64_t seed, struct as_ids *ids, struct as_error *err);

#endif
