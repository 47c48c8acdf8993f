/* IMPALA's loss (Espeholt et al., 2018) and its gradients, a step at a time from an unroll's end.
 */
#ifndef AS_SHARDING_RL_VTRACE_H
#define AS_SHARDING_RL_VTRACE_H

#include "core/base.h"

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
    struct as_losses *losses; /* are added to */
    double next_target;       /* starts as the value after the last step */
};

struct as_vtrace_step {
    int nactions, action;
    const float *behaviour; /* the actor's logits; -INFINITY rules an action out for both */
    const float *logits;    /* the learner's */
    double value, reward;
    bool ends; /* its episode */
};

struct as_vtrace_result {
    double log_rho, target, advantage, value_gradient;
};

struct as_vtrace_result as_vtrace_backward(struct as_vtrace *trace, const struct as_vtrace_step *step,
                                       float *logit_gradients);

/* The log of the sum of exp(logits), over the actions that `mask` does not rule out. */
double as_masked_logsumexp(const float *logits, const float *mask, int count);

#endif
