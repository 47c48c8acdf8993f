/* AutoShard's network as a cost model by itself. */
#include "sharding/cost/model.h"
#include "sharding/cost/deepsets.h"

struct network {
    struct as_deepsets net;
    struct as_deepsets_activations pass;
};

static void declare(struct as_cost_model *model)
{
    struct network *n = model->network;
    as_deepsets_declare(&n->net, &model->params);
}

static void release(struct as_cost_model *model)
{
    struct network *n = model->network;
    as_deepsets_activations_free(&n->pass, model->params.dense);
}

/* The mean load counts as 10, which is about what it took in milliseconds where the network's
 * first weights and learning rate were chosen. */
static bool calibrate(struct as_cost_model *model, const struct as_load_batch *batch,
                      const double *ms, struct as_error *err)
{
    (void)err;
    model->scale = as_deepsets_fit_normalizer(batch);
    model->unit_ms = 0;
    for (size_t load = 0; load < batch->nloads; load++)
        model->unit_ms += ms[load] / (double)batch->nloads / 10;
    return true;
}

static bool forward(struct as_cost_model *model, const struct as_load_batch *batch, double *ms,
                    struct as_error *err)
{
    struct network *n = model->network;
    if (!as_deepsets_forward(&n->net, &model->params, &model->scale, batch, &n->pass, err))
        return false;
    for (size_t load = 0; load < batch->nloads; load++)
        ms[load] = n->pass.head.output[load] * model->unit_ms;
    return true;
}

static void backward(struct as_cost_model *model, const struct as_load_batch *batch,
                     const double *slopes)
{
    struct network *n = model->network;
    for (size_t load = 0; load < batch->nloads; load++)
        n->pass.head.output_gradient[load] = (float)(slopes[load] * model->unit_ms);
    as_deepsets_backward(&n->net, &model->params, batch, &n->pass);
}

const struct as_cost_architecture as_autoshard_architecture = {
    AS_FEATURES,       AS_FEATURES, sizeof(struct network),
    as_shard_features, declare,     release,
    calibrate,         forward,     backward,
};
