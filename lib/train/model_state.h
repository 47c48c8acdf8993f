/* One rank's model state, in ZeRO's sense: its weights, gradients and optimizer state.
 *
 * A rank updates *partitions*: its shards of the sharded tables, and its part of each replicated
 * parameter. That part is the whole parameter at ZeRO stage 0, and a block of rows at higher
 * stages. The stages differ in how long the rank holds the full tensors:
 *
 *     stage   full weights                          full gradient
 *     0       always                                always; all-reduced before the step
 *     1       always; all-gathered after the step   always; reduce-scattered before the step
 *     2       always; all-gathered after the step   one layer at a time, then reduce-scattered
 *     3       all-gathered one layer at a time      one layer at a time, then reduce-scattered
 */
#ifndef AS_TRAIN_MODEL_STATE_H
#define AS_TRAIN_MODEL_STATE_H

#include "train/config.h"
#include "train/memory_layout.h"

struct as_param_partition {
    const struct as_parameter *parameter;
    struct as_range rows, cols;
    struct as_optimizer_step optim; /* its buffers, and the optimizer settings that never change */
    bool is_duplicate; /* rank 0 owns the same partition, and alone saves and counts it */
};

/* Whether the second moment has one value per row rather than one per weight. */
static inline bool as_has_rowwise_moment(const struct as_param_partition *partition)
{
    return as_optimizers[partition->optim.optimizer].second_moment == AS_PER_ROW &&
           partition->parameter->kind == AS_TABLE;
}

/* The full tensors of a replicated parameter, as the layers use them. */
struct as_replicated_param {
    struct as_matrix weights, gradient; /* padded to a whole block for every rank */
    struct as_param_partition *partition;
    float *residual; /* this rank's error feedback, of the full shape; or NULL */
    int64_t block;   /* rows in each rank's partition */
};

struct as_model_state {
    const struct as_train_config *config;
    int rank, stage;
    struct as_param_partition *partitions; /* the shards come first, in the plan's order */
    size_t npartitions, nshards;
    struct as_replicated_param *replicas; /* for each parameter; zeroed if it is sharded */
    struct as_matrix gradients; /* the replicas' persistent gradients, as one flat buffer */
    struct as_span *spans;
    struct as_mem_arena arena;
};

/* Free it after a failure too. */
bool as_model_state_create(struct as_model_state *state, const struct as_train_config *config,
                           int rank, struct as_error *err);
void as_model_state_free(struct as_model_state *state);
void as_model_state_place(struct as_model_state *state, struct as_memory_layout *layout);

/* These three take a replicated table, or a layer's weight, which includes its bias. Temporary full
 * tensors stay valid until the next parameter is used. Add to the gradient between
 * as_zero_begin_grad and as_zero_end_grad. */
bool as_zero_fetch_weights(struct as_model_state *state, size_t parameter, struct as_error *err);
void as_zero_begin_grad(struct as_model_state *state, size_t parameter);
bool as_zero_end_grad(struct as_model_state *state, size_t parameter, struct as_error *err);

/* After the last micro-batch, gives each partition its gradient summed over the ranks. */
bool as_zero_reduce_grads(struct as_model_state *state, struct as_error *err);
/* Adds the squared gradients of this rank's own partitions to *squares, in device memory. */
void as_zero_add_grad_squares(const struct as_model_state *state, double *squares);

struct as_step_hyperparams {
    struct as_hparams rates; /* for the dense layers */
    float table_lr, scale, decay;
    uint64_t key; /* for stochastic rounding */
};

/* Every iteration ends with one of these: an optimizer step, or a skipped one. */
bool as_zero_step(struct as_model_state *state, const struct as_step_hyperparams *hyper,
                  struct as_error *err);
void as_zero_clear_grads(struct as_model_state *state);

/* All-gathers the partitions' weights, in the stages that keep full weights. */
bool as_zero_gather_weights(struct as_model_state *state, struct as_error *err);

#endif
