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
#ifndef AS_TRAIN_STATE_H
#define AS_TRAIN_STATE_H

#include "train/recipe.h"

struct as_piece {
    const struct as_parameter *parameter;
    struct as_range rows, cols;
    struct as_descent descent; /* its buffers, and the settings that never change */
    bool is_copy;              /* rank 0 has the same piece, and speaks for it */
};

/* Whether its second moment has one number for each row, and not one for each weight. */
static inline bool as_piece_sums_rows(const struct as_piece *piece)
{
    return as_optimizers[piece->descent.optimizer].second_moment == AS_PER_ROW &&
           piece->parameter->kind == AS_TABLE;
}

/* A replicated parameter as the layers see it. */
struct as_replica {
    struct as_matrix weights, gradient; /* with room behind for whole blocks */
    struct as_piece *piece;
    float *residual; /* this rank's, under compression with memory; shaped like the whole */
    int64_t block;   /* rows of each rank's share */
};

struct as_state {
    const struct as_recipe *recipe;
    int rank, stage;
    struct as_piece *pieces; /* the shards come first, in the plan's order */
    size_t npieces, nshards;
    struct as_replica *replicas; /* for each parameter; zeroed if it is sharded */
    struct as_matrix gradients;  /* all that are kept for the replicas, as one row */
    struct as_span *spans;
    struct as_pool pool;
};

/* Free it after a failure too. */
bool as_state_create(struct as_state *state, const struct as_recipe *recipe, int rank,
                     struct as_error *err);
void as_state_free(struct as_state *state);
void as_state_carve(struct as_state *state, struct as_room *room);

/* These take a replicated table, or a layer's weight, which brings its bias along. What is lent is
 * good until the next parameter's turn. Between opening and closing, add to the gradient. */
bool as_state_fetch(struct as_state *state, size_t parameter, struct as_error *err);
void as_state_open_gradient(struct as_state *state, size_t parameter);
bool as_state_close_gradient(struct as_state *state, size_t parameter, struct as_error *err);

/* After the last pass: leaves each piece its gradient, summed over the ranks. */
bool as_state_exchange(struct as_state *state, struct as_error *err);
/* Then adds the squares of those that this rank speaks for to *squares, in the backend's memory. */
void as_state_add_squares(const struct as_state *state, double *squares);

struct as_step_sizes {
    struct as_rates rates; /* the layers' */
    float table_rate, scale, decay;
    uint64_t key; /* for rounding */
};

/* One of these two ends every iteration. */
bool as_state_update(struct as_state *state, const struct as_step_sizes *update,
                     struct as_error *err);
void as_state_skip(struct as_state *state);

/* Spreads the pieces' weights to the ranks that keep them whole. */
bool as_state_publish(struct as_state *state, struct as_error *err);

#endif
