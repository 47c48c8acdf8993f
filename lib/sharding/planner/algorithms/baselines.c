/* The papers' baselines, which keep tables whole: a random plan, and four greedy rules. */
#include "sharding/plan/greedy.h"
#include "sharding/planner/algorithm.h"

static bool place_randomly(struct as_planner *p, struct as_plan_attempt *a, struct as_sharding_problem *problem,
                           struct as_error *err)
{
    return as_place_randomly(&a->plan, problem->task, p->options.seed, err);
}

const struct as_algorithm as_algorithm_random = {
    .name = "random",
    .summary = "any device with room",
    .place = place_randomly,
};

#define GREEDY(weight, words)                                                                      \
    static bool place_by_##weight(struct as_planner *p, struct as_plan_attempt *a,                      \
                                  struct as_sharding_problem *problem, struct as_error *err)                \
    {                                                                                              \
        (void)p;                                                                                   \
        return as_place_greedily(&a->plan, problem->task, as_weigh_##weight, err);                 \
    }                                                                                              \
    const struct as_algorithm as_algorithm_##weight##_greedy = {                                   \
        .name = #weight "_greedy", .summary = "balances " words, .place = place_by_##weight}

GREEDY(dim, "dim");
GREEDY(size, "bytes of weights");
GREEDY(lookup, "dim x pooling factor");
GREEDY(size_lookup, "dim x pooling factor x log rows");
