/* AutoShard's policy network, which runs on the CPU.
 *
 * Tables come one at a time, costliest first. An LSTM reads each table's code and how far along the
 * task is. Each device is described by the sum of its tables' codes, its predicted cost and its
 * size. A head scores every pair of the two, and so nothing depends on how many there are. */
#ifndef AS_SHARDING_RL_POLICY_H
#define AS_SHARDING_RL_POLICY_H

#include "sharding/cost/sum_net.h"
#include "nn/lstm.h"
#include "sharding/plan/conditions.h"

#define AS_MODEL_FILE "model.safetensors"

enum {
    AS_CORE_WIDTH = 2 * AS_CODE, /* the LSTM's input and state, and a device's description */
    AS_CORE_LAYERS = 2,
    AS_CORE_STATE = 2 * AS_CORE_LAYERS * AS_CORE_WIDTH,
    AS_SCORER_INPUTS = 3 * AS_CORE_WIDTH,
};

/* What a device tells the policy besides its codes. */
enum { AS_DEVICE_COST, AS_DEVICE_GIB, AS_DEVICE_INPUTS };

struct as_policy {
    struct as_sum_net cost;
    struct as_mlp progress, device, scorer, critic;
    struct as_lstm core;
    struct as_params params;

    struct as_scale scale;
    double unit_ms; /* what the cost head counts as 1 */
    bool uses_cost; /* if not, devices say 0, and tables come by dim x pooling factor */
    struct as_conditions conditions;
};

/* Free it after a failure of any of these too. A created policy has zero weights. */
bool as_policy_create(struct as_policy *policy, const struct as_dense *dense, struct as_error *err);
bool as_policy_clone(struct as_policy *copy, const struct as_policy *policy, struct as_error *err);
/* From a checkpoint of ours, or AutoShard's model.tar. */
bool as_policy_load(struct as_policy *policy, const struct as_dense *dense, const char *path,
                    struct as_error *err);
void as_policy_free(struct as_policy *policy);

/* The scorer's input [s, a, s x a], where s is the LSTM's output and a is [blank + sum, extras]:
 * the code of 21 zeros, the sum of the device's codes, and the device MLP's output. */
static inline void as_policy_scorer_input(float *restrict pair, const float *s, const float *blank,
                           const float *sum, const float *extras)
{
    float *a = pair + AS_CORE_WIDTH;
    for (int i = 0; i < AS_CODE; i++) {
        a[i] = blank[i] + sum[i];
        a[AS_CODE + i] = extras[i];
    }
    for (int i = 0; i < AS_CORE_WIDTH; i++) {
        pair[i] = s[i];
        pair[2 * AS_CORE_WIDTH + i] = s[i] * a[i];
    }
}

#endif
