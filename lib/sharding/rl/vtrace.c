/* One time step of V-trace, with the gradients of the loss in closed form. */
#include "sharding/rl/vtrace.h"

#include <math.h>

const char *const as_reward_clipping_names[] = {"none", "abs_one", NULL};

double as_masked_logsumexp(const float *logits, const float *mask, int count)
{
    double largest = -INFINITY, sum = 0;
    for (int a = 0; a < count; a++)
        largest = mask[a] == -INFINITY ? largest : AS_MAX(largest, logits[a]);
    for (int a = 0; a < count; a++)
        sum += mask[a] == -INFINITY ? 0 : exp(logits[a] - largest);
    return largest + log(sum);
}

struct as_vtrace_result as_vtrace_backward(struct as_vtrace *trace,
                                           const struct as_vtrace_step *step,
                                           float *logit_gradients)
{
    const struct as_loss_settings *settings = trace->settings;
    const float *mask = step->behaviour;
    const double log_sum = as_masked_logsumexp(step->logits, mask, step->nactions);
    const double log_pi = step->logits[step->action] - log_sum;
    const double log_mu = mask[step->action] - as_masked_logsumexp(mask, mask, step->nactions);
    const double rho = fmin(1, exp(log_pi - log_mu)),
                 gamma = step->done ? 0 : settings->discounting;
    const double reward = settings->reward_clipping == AS_CLIP_ABS_ONE
                              ? fmin(fmax(step->reward, -1), 1)
                              : step->reward;

    /* V-trace's two clipping thresholds are both 1, so the target is the value plus the
     * advantage. */
    struct as_vtrace_result result = {.log_rho = log_pi - log_mu};
    result.advantage = rho * (reward + gamma * trace->next_target - step->value);
    result.target = step->value + result.advantage;
    result.value_gradient = -settings->baseline_cost * result.advantage;
    trace->next_target = result.target;

    double negentropy = 0;
    for (int a = 0; a < step->nactions; a++)
        if (mask[a] != -INFINITY)
            negentropy += exp(step->logits[a] - log_sum) * (step->logits[a] - log_sum);
    for (int a = 0; a < step->nactions; a++) {
        const double log_p = step->logits[a] - log_sum, p = mask[a] == -INFINITY ? 0 : exp(log_p);
        const double gradient = result.advantage * (p - (a == step->action)) +
                                settings->entropy_cost * p * (log_p - negentropy);
        logit_gradients[a] = fabs(gradient) < 1e-20 ? 0 : (float)gradient; /* no subnormals */
    }
    trace->losses->policy -= result.advantage * log_pi;
    trace->losses->baseline += settings->baseline_cost * result.advantage * result.advantage / 2;
    trace->losses->entropy += settings->entropy_cost * negentropy;
    return result;
}
