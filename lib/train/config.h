/* The resolved configuration of a run, which is the same on all ranks. */
#ifndef AS_TRAIN_CONFIG_H
#define AS_TRAIN_CONFIG_H

#include "sharding/alltoall/alltoall.h"
#include "train/model.h"

struct as_train_config {
    const struct as_run_options *options;
    struct as_source *source;
    const struct as_model *model;
    const struct as_plan *plan; /* for the source's task, with one device per rank */
    struct as_batching batching;
    enum as_dtype dtype;
    bool trains; /* false for inference, which has no gradients and no optimizer */
    bool scores; /* the source is from as_scoring_open */
    struct as_comm *comm;
    const struct as_dense *dense;
};

/* The precision of the replicated parameters' persistent gradients. A 16-bit sum would round away
 * the later micro-batches, so it serves only where there is nothing to accumulate. */
static inline enum as_dtype as_gradient_dtype(const struct as_train_config *config)
{
    return config->batching.microbatches > 1 ? AS_FP32 : config->dtype;
}

/* Whether a parameter is data-parallel: a dense layer's, or a table that the plan replicates. */
static inline bool as_is_replicated(const struct as_train_config *config, size_t parameter)
{
    return parameter >= config->source->task.ntables ||
           config->plan->sharding[parameter] == AS_DATA_PARALLEL;
}

#endif
