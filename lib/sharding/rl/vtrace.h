/* IMPALA's loss with V-trace targets (Espeholt et al., 2018), and its gradients. Call
 * as_vtrace_backward for each step of an unroll, from the last to the first. With pi as the
 * learner's policy, mu as the actor's and V as the critic's value:
 *
 *     rho       = min(1, pi(action) / mu(action))
 *     advantage = rho * (reward + discount * next_target - V)
 *     target    = V + advantage
 *     loss      = -advantage * log pi(action) + baseline_cost * (target - V)^2 / 2
 *                 - entropy_cost * entropy(pi) */
#ifndef AS_SHARDING_RL_VTRACE_H
#define AS_SHARDING_RL_VTRACE_H

#include "core/core.h"

enum as_reward_clipping { AS_CLIP_NONE, AS_CLIP_ABS_ONE };
extern const char *const as_reward_clipping_names[];

struct as_loss_settings {
    double discounting, baseline_cost, entropy_cost;
    int reward_clipping;
};

/* Sums over steps, with their weights applied. */
struct as_losses {
    double policy, baseline, entropy;
};

struct as_vtrace {
    const struct as_loss_settings *settings;
    struct as_losses *losses; /* accumulated over the steps */
    double next_target;       /* initially the bootstrap value, after the last step */
};

struct as_vtrace_step {
    int nactions, action;
    const float *behaviour; /* the actor's logits; -INFINITY masks an action in both policies */
    const float *logits;    /* the learner's */
    double value, reward;
    bool done; /* this step ends its episode */
};

struct as_vtrace_result {
    double log_rho, target, advantage, value_gradient;
};

struct as_vtrace_result as_vtrace_backward(struct as_vtrace *trace,
                                           const struct as_vtrace_step *step,
                                           float *logit_gradients);

/* log(sum(exp(logits))) over the actions whose `mask` is not -INFINITY. */
double as_masked_logsumexp(const float *logits, const float *mask, int count);

#endif
