/* Simulated annealing over placements. It may pass through ones that overflow, at a price that
 * rises for as long as it stays there, and it remembers the best that it has seen. */
#ifndef AS_GRAPH_PLACER_ANNEAL_H
#define AS_GRAPH_PLACER_ANNEAL_H

#include "graph/placer/moves.h"

enum as_place_goal { AS_MINIMIZE_STEP, AS_MINIMIZE_STAGE, AS_MINIMIZE_PEAK };

/* Lower is better, field by field. */
struct as_place_score {
    int64_t excess, goal, step_us;
};

struct as_place_annealer {
    struct as_simulation *sim;
    struct as_mover mover;
    enum as_place_goal goal;
    int64_t ceiling; /* a limit for all devices, besides their own */
    double stop_at;  /* by as_now() */

    struct as_place_score best;
    int32_t *best_device_of;
    int64_t *compute_us, *channel_us;
    int64_t most_bytes; /* that any placement could put on one device */
};

/* Set the fields down to `stop_at` first, and the mover's own. */
bool as_place_annealer_init(struct as_place_annealer *walker, struct as_mem_arena *pool, struct as_error *err);

/* Grades a placement, and keeps it if it is the best so far. */
struct as_place_score as_place_annealer_evaluate(struct as_place_annealer *walker, const int32_t *device_of);
bool as_place_score_less(struct as_place_score a, struct as_place_score b);

/* Goes on from the best so far with another goal and ceiling. */
void as_place_annealer_set_goal(struct as_place_annealer *walker, enum as_place_goal goal, int64_t ceiling);

/* Cools from one temperature to another in so many steps of effort. Temperatures are shares of the
 * goal's value. The best placement of this walk replaces the start, and its grade is returned. */
struct as_place_score as_place_anneal(struct as_place_annealer *walker, int32_t *device_of, double hot, double cold,
                        int64_t effort);

#endif
