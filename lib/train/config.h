/* What all ranks of a run agree on, and the memory of one rank by what it is used for. */
#ifndef AS_TRAIN_CONFIG_H
#define AS_TRAIN_CONFIG_H

#include "sharding/alltoall/alltoall.h"
#include "train/model.h"

struct as_train_config {
    const struct as_run_options *options;
    struct as_source *source;
    const struct as_model *model;
    const struct as_plan *plan; /* of the source's task, with a device for each rank */
    struct as_batching pace;
    enum as_dtype dtype;
    bool trains; /* if not, there are no gradients and no optimizer */
    struct as_comm *comm;
    const struct as_dense *dense;
};

/* The first four are the replicated parameters', which ZeRO splits. */
enum as_memory_use {
    AS_USE_WEIGHTS,
    AS_USE_GRADIENTS,
    AS_USE_MASTER,
    AS_USE_MOMENTS,
    AS_USE_TABLE_WEIGHTS,
    AS_USE_TABLE_STATE,
    AS_USE_TABLE_GRADIENTS,
    AS_USE_ZERO, /* one layer or table, whole, while it is worked on */
    AS_USE_RESIDUALS,
    AS_USE_COMPRESSION, /* one tensor, and what is kept of it */
    AS_USE_ACTIVATIONS, /* and their gradients */
    AS_USE_ALLTOALL,    /* ids and outputs of the sharded tables */
    AS_USE_LOOKUPS,     /* the embedding kernels' scratch */
    AS_USE_BATCH,
    AS_USE_EVALUATION, /* a pass of its own, if training's is small */
    AS_USE_STAGING,    /* weights on their way to and from files */
    AS_MEMORY_USES,
};

/* One function both sizes a rank's memory and, called again with the bases set, places it. So what
 * --dry-run says is what is then allocated. */
struct as_memory_layout {
    struct as_carver zones[AS_MEMORY_USES]; /* in the backend's memory */
    struct as_carver host;           /* unused if that is the host's */
    struct as_carver *all_in;        /* if set, it stands for every zone */
};

static inline struct as_carver *as_memory_region(struct as_memory_layout *room, enum as_memory_use use)
{
    return room->all_in ? room->all_in : &room->zones[use];
}

static inline bool as_is_replicated(const struct as_train_config *recipe, size_t parameter)
{
    return parameter >= recipe->source->task.ntables ||
           recipe->plan->sharding[parameter] == AS_DATA_PARALLEL;
}

#endif
