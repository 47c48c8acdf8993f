/* One rank's part of the parameters, their gradients and the optimizer's state.
 *
 * A rank updates *pieces*: its shards of the sharded tables, and its share of each replicated
 * parameter. At ZeRO stage 0 that share is the whole; above, it is a block of rows. The stages
 * differ in what else the rank keeps whole:
 *
 *     stage   weights              gradient
 *     0       kept                 kept, and all-reduced at the end
 *     1       kept, all-gathered   kept, and reduce-scattered at the end
 *     2       kept, all-gathered   lent to one layer at a time, and reduce-scattered after it
 *     3       lent, all-gathered   the same
 */
#ifndef AS_TRAIN_MODEL_STATE_H
#define AS_TRAIN_MODEL_STATE_H

#include "train/config.h"

struct as_param_partition {
    const struct as_parameter *parameter;
    struct as_range rows, cols;
    struct as_descent descent; /* its buffers, and the settings that never change */
    bool is_copy;              /* rank 0 has the same piece, and speaks for it */
};

/* Whether its second moment has one number for each row, and not one for each weight. */
static inline bool as_has_rowwise_moment(const struct as_param_partition *piece)
{
    return as_optimizers[piece->descent.optimizer].second_moment == AS_PER_ROW &&
           piece->parameter->kind == AS_TABLE;
}

/* A replicated parameter as the layers see it. */
struct as_replica {
    struct as_matrix weights, gradient; /* with room behind for whole blocks */
    struct as_param_partition *piece;
    float *residual; /* this rank's, under compression with memory; shaped like the whole */
    int64_t block;   /* rows of each rank's share */
};

struct as_model_state {
    const struct as_train_config *recipe;
    int rank, stage;
    struct as_param_partition *pieces; /* the shards come first, in the plan's order */
    size_t npieces, nshards;
    struct as_replica *replicas; /* for each parameter; zeroed if it is sharded */
    struct as_matrix gradients;  /* all that are kept for the replicas, as one row */
    struct as_span *spans;
    struct as_pool pool;
};

/* Free it after a failure too. */
bool as_model_state_create(struct as_model_state *state, const struct as_train_config *recipe, int rank,
                     struct as_error *err);
void as_model_state_free(struct as_model_state *state);
void as_model_state_place(struct as_model_state *state, struct as_memory_layout *room);

/* These take a replicated table, or a layer's weight, which brings its bias along. What is lent is
 * good until the next parameter's turn. Between opening and closing, add to the gradient. */
bool as_zero_fetch_weights(struct as_model_state *state, size_t parameter, struct as_error *err);
void as_zero_begin_grad(struct as_model_state *state, size_t parameter);
bool as_zero_end_grad(struct as_model_state *state, size_t parameter, struct as_error *err);

/* After the last pass: leaves each piece its gradient, summed over the ranks. */
bool as_zero_reduce_grads(struct as_model_state *state, struct as_error *err);
/* Then adds the squares of those that this rank speaks for to *squares, in the backend's memory. */
void as_zero_add_grad_squares(const struct as_model_state *state, double *squares);

struct as_step_hyperparams {
    struct as_rates rates; /* the layers' */
    float table_rate, scale, decay;
    uint64_t key; /* for rounding */
};

/* One of these two ends every iteration. */
bool as_zero_step(struct as_model_state *state, const struct as_step_hyperparams *update,
                     struct as_error *err);
void as_zero_clear_grads(struct as_model_state *state);

/* Spreads the pieces' weights to the ranks that keep them whole. */
bool as_zero_gather_weights(struct as_model_state *state, struct as_error *err);

#endif
