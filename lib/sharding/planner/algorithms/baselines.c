/* The papers' table-wise baselines: random placement and four greedy heuristics. */
#include "sharding/plan/greedy.h"
#include "sharding/planner/algorithm.h"

static bool place_randomly(struct as_planner *p, struct as_plan_attempt *a,
                           struct as_sharding_problem *problem, struct as_error *err)
{
    return as_place_randomly(&a->plan, problem->task, p->options.seed, err);
}

const struct as_algorithm as_algorithm_random = {
    .name = "random",
    .summary = "a random device that the table fits on",
    .place = place_randomly,
};

#define GREEDY(cost, description)                                                                  \
    static bool place_by_##cost(struct as_planner *p, struct as_plan_attempt *a,                   \
                                struct as_sharding_problem *problem, struct as_error *err)         \
    {                                                                                              \
        (void)p;                                                                                   \
        return as_place_greedily(&a->plan, problem->task, as_greedy_cost_##cost, err);             \
    }                                                                                              \
    const struct as_algorithm as_algorithm_##cost##_greedy = {                                     \
        .name = #cost "_greedy", .summary = "balances " description, .place = place_by_##cost}

GREEDY(dim, "dim");
GREEDY(size, "bytes of weights");
GREEDY(lookup, "dim x pooling factor");
GREEDY(size_lookup, "dim x pooling factor x log rows");
