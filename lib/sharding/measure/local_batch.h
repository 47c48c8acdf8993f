/* A rank's local batch: its share of the samples, for every feature of a task. */
#ifndef AS_SHARDING_MEASURE_LOCAL_BATCH_H
#define AS_SHARDING_MEASURE_LOCAL_BATCH_H

#include "sharding/alltoall/alltoall.h"
#include "sharding/dataset/index_cache.h"

struct as_local_batch {
    struct as_ids *features;
    float **id_weights;
    struct as_alltoall_feature *layout;
    size_t nfeatures;
    int64_t samples, width; /* of the outputs that have a vector for each sample */
    uint64_t fingerprint;   /* a hash of the global batch, which must match on all ranks */
    struct as_mem_arena arena;
};

/* Free it after a failure too. Each table's global ids are dropped from the cache after use. */
bool as_local_batch_create(struct as_local_batch *batch, struct as_index_cache *index_cache,
                           const struct as_rank_info *rank_info, struct as_error *err);
void as_local_batch_free(struct as_local_batch *batch);

#endif
