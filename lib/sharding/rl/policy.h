/* AutoShard's policy network, which runs on the CPU.
 *
 * Tables are placed one at a time, in descending order of predicted cost. An LSTM, the core,
 * reads each table's encoding and the fraction of the task that is already placed. A device is
 * described by the sum of its tables' encodings, its predicted cost and its size in GiB. The
 * scorer turns each pair of core output and device description into a logit, so the same weights
 * serve any number of devices. The critic estimates the value from the core's output. */
#ifndef AS_SHARDING_RL_POLICY_H
#define AS_SHARDING_RL_POLICY_H

#include "nn/lstm.h"
#include "sharding/cost/deepsets.h"
#include "sharding/plan/provenance.h"

#define AS_MODEL_FILE "model.safetensors"

enum {
    AS_CORE_WIDTH =
        2 * AS_ENCODING_DIM, /* of the LSTM's input and state, and of a device description */
    AS_CORE_LAYERS = 2,
    AS_CORE_STATE = 2 * AS_CORE_LAYERS * AS_CORE_WIDTH,
    AS_SCORER_INPUTS = 3 * AS_CORE_WIDTH,
};

/* A device's scalar features, which the policy reads in addition to the sum of its encodings. */
enum { AS_DEVICE_COST, AS_DEVICE_GIB, AS_DEVICE_INPUTS };

struct as_policy {
    struct as_deepsets cost; /* the table encoder and the cost head */
    struct as_mlp progress, device, scorer, critic;
    struct as_lstm core;
    struct as_params params;

    struct as_normalizer scale;
    double unit_ms; /* the cost head predicts in multiples of this */
    bool uses_cost; /* if false, device costs are 0 and tables are sorted by dim x pooling factor */
    struct as_provenance provenance;
};

/* Free the policy after a failure of any of these too. A created policy has all-zero weights. */
bool as_policy_create(struct as_policy *policy, const struct as_dense *dense, struct as_error *err);
bool as_policy_clone(struct as_policy *copy, const struct as_policy *policy, struct as_error *err);
/* Loads a checkpoint from as-train, or AutoShard's model.tar. */
bool as_policy_load(struct as_policy *policy, const struct as_dense *dense, const char *path,
                    struct as_error *err);
void as_policy_free(struct as_policy *policy);

/* Builds the scorer's input [s, a, s * a]. Here s is the LSTM's output and a is [zero_encoding +
 * sum, extras]: the encoding of an all-zero feature vector, the sum of the device's table
 * encodings, and the output of the device MLP. */
static inline void as_policy_scorer_input(float *restrict input, const float *s,
                                          const float *zero_encoding, const float *sum,
                                          const float *extras)
{
    float *a = input + AS_CORE_WIDTH;
    for (int i = 0; i < AS_ENCODING_DIM; i++) {
        a[i] = zero_encoding[i] + sum[i];
        a[AS_ENCODING_DIM + i] = extras[i];
    }
    for (int i = 0; i < AS_CORE_WIDTH; i++) {
        input[i] = s[i];
        input[2 * AS_CORE_WIDTH + i] = s[i] * a[i];
    }
}

#endif
