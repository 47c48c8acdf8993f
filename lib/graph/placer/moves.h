/* Random changes to a placement that keep its groups whole. Each can be taken back. */
#ifndef AS_GRAPH_PLACER_MOVES_H
#define AS_GRAPH_PLACER_MOVES_H

#include "core/random.h"
#include "graph/sim/simulation.h"

/* Which placements may be made. */
enum as_move_constraint {
    AS_MOVE_FREELY,
    AS_STAGES, /* no forward edge leads to an earlier device */
    AS_MOVE_IN_RANGES,   /* each device holds one run of the first lineup, in order */
};

struct as_mover {
    const struct as_graph *graph;
    const struct as_groups *lineups;
    int32_t nlineups, ndevices;
    enum as_move_constraint shape;
    struct as_random random;
    int32_t *device_of;

    const struct as_groups *units; /* the least that moves */
    struct as_moved_op *moved;        /* since the last call to keep or undo */
    int32_t nmoved;
    bool *has_moved;
    int32_t *borders, nborders; /* pairs of ops that an edge joins across two devices */
    int32_t *frontier;
    int64_t steps;
};

/* Set the fields down to `random` first. `device_of` is then the caller's to fill. */
bool as_mover_init(struct as_mover *mover, struct as_mem_arena *pool, struct as_error *err);

/* False if it changed nothing. */
bool as_mover_propose(struct as_mover *mover);
void as_mover_undo(struct as_mover *mover);

/* Makes the placement the one to move from. `sim` has just run it. */
void as_mover_accept(struct as_mover *mover, const struct as_simulation *sim);

#endif
