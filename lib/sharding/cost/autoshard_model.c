/* The "autoshard" architecture: AutoShard's cost network, used as a standalone cost model. */
#include "sharding/cost/deepsets.h"
#include "sharding/cost/model.h"

struct autoshard_network {
    struct as_deepsets net;
    struct as_deepsets_activations acts;
};

static void declare(struct as_cost_model *model)
{
    struct autoshard_network *n = model->network;
    as_deepsets_declare(&n->net, &model->params);
}

static void release(struct as_cost_model *model)
{
    struct autoshard_network *n = model->network;
    as_deepsets_activations_free(&n->acts, model->params.dense);
}

/* Scales the targets so that the mean load is 10. That is about its time in milliseconds on the
 * hardware for which the network's initial weights and learning rate were chosen. */
static bool calibrate(struct as_cost_model *model, const struct as_load_batch *batch,
                      const double *ms, struct as_error *err)
{
    (void)err;
    model->normalizer = as_deepsets_fit_normalizer(batch);
    model->unit_ms = 0;
    for (size_t load = 0; load < batch->nloads; load++)
        model->unit_ms += ms[load] / (double)batch->nloads / 10;
    return true;
}

static bool forward(struct as_cost_model *model, const struct as_load_batch *batch, double *ms,
                    struct as_error *err)
{
    struct autoshard_network *n = model->network;
    if (!as_deepsets_forward(&n->net, &model->params, &model->normalizer, batch, &n->acts, err))
        return false;
    for (size_t load = 0; load < batch->nloads; load++)
        ms[load] = n->acts.head.output[load] * model->unit_ms;
    return true;
}

static void backward(struct as_cost_model *model, const struct as_load_batch *batch,
                     const double *d_ms)
{
    struct autoshard_network *n = model->network;
    for (size_t load = 0; load < batch->nloads; load++)
        n->acts.head.output_gradient[load] = (float)(d_ms[load] * model->unit_ms);
    as_deepsets_backward(&n->net, &model->params, batch, &n->acts);
}

const struct as_cost_architecture as_autoshard_architecture = {
    .width = AS_FEATURES,
    .inputs = AS_FEATURES,
    .network_bytes = sizeof(struct autoshard_network),
    .featurize = as_shard_features,
    .declare = declare,
    .release = release,
    .calibrate = calibrate,
    .forward = forward,
    .backward = backward,
};
