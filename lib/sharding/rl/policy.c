/* Declares the policy network, and loads its weights from either kind of checkpoint. */
#include "sharding/rl/policy.h"

#include "formats/torch_file.h"
#include "sharding/cost/workload.h"
#include "sharding/rl/checkpoint.h"

#include <stdlib.h>
#include <string.h>

bool as_policy_create(struct as_policy *p, const struct as_dense *dense, struct as_error *err)
{
    *p = (struct as_policy){.params = {.dense = dense},
                            .scale = as_normalizer_identity(AS_FEATURES),
                            .unit_ms = 1,
                            .uses_cost = true};
    as_deepsets_declare(&p->cost, &p->params);
    as_mlp_declare(&p->progress, &p->params, "s_fc", (int[]){1, AS_ENCODING_DIM, 0},
                   AS_OUTPUT_RELU);
    as_mlp_declare(&p->device, &p->params, "a_fc", (int[]){AS_DEVICE_INPUTS, AS_ENCODING_DIM, 0},
                   AS_OUTPUT_RELU);
    as_lstm_declare(&p->core, &p->params, "core", AS_CORE_WIDTH, AS_CORE_WIDTH, AS_CORE_LAYERS);
    as_mlp_declare(&p->scorer, &p->params, "p_fc", (int[]){AS_SCORER_INPUTS, 128, 128, 64, 1, 0},
                   AS_OUTPUT_LINEAR);
    as_mlp_declare(&p->critic, &p->params, "b_fc", (int[]){AS_CORE_WIDTH, 64, 1, 0},
                   AS_OUTPUT_LINEAR);
    return as_params_allocate(&p->params, err);
}

bool as_policy_clone(struct as_policy *copy, const struct as_policy *policy, struct as_error *err)
{
    *copy = *policy;
    return as_params_clone(&copy->params, &policy->params, err);
}

void as_policy_free(struct as_policy *policy)
{
    as_params_free(&policy->params);
}

/* AutoShard's model.tar is a torch.save dict with model_state_dict, feature_means and
 * feature_stds. */

static bool read_weights(struct as_policy *policy, const struct as_torch_file *file,
                         const struct as_pickle_value *weights, struct as_error *err)
{
    struct as_params *params = &policy->params;
    bool ok = true;
    for (size_t p = 0; ok && p < params->count; p++) {
        const struct as_pickle_value *value = as_pickle_dict_get(weights, params->items[p].name);
        struct as_tensor tensor = {.name = params->items[p].name};
        ok = value && value->type == AS_PICKLE_TENSOR
                 ? as_torch_read_floats(file, value->view, params->items[p].count, &tensor, err) &&
                       as_params_set_tensor(params, p, &tensor, &params->values, err)
                 : as_fail(err, AS_BAD_INPUT, "its model_state_dict has no tensor %s", tensor.name);
        free((void *)tensor.data);
    }
    return ok;
}

static bool read_statistics(const struct as_pickle_value *root, const char *key, double min,
                            double *out, struct as_error *err)
{
    static const char *const names[] = {"dims", "rows", "pooling_factors"};
    const struct as_pickle_value *dict = as_pickle_dict_get(root, key);
    for (size_t i = 0; i < AS_COUNT(names); i++) {
        const struct as_pickle_value *value = dict ? as_pickle_dict_get(dict, names[i]) : NULL;
        const bool is_real = value && value->type == AS_PICKLE_FLOAT;
        if (!is_real || !(value->real >= min && value->real < 1e30))
            return as_fail(err, AS_BAD_INPUT, "its %s has no usable number for %s", key, names[i]);
        out[i] = value->real;
    }
    return true;
}

static bool read_model_dict(struct as_policy *policy, const struct as_torch_file *file,
                            struct as_error *err)
{
    const struct as_pickle_value *weights = as_pickle_dict_get(file->root, "model_state_dict");
    if (!weights)
        return as_fail(err, AS_BAD_INPUT,
                       "it has no model_state_dict, so it is not an AutoShard checkpoint");
    return read_weights(policy, file, weights, err) &&
           read_statistics(file->root, "feature_means", -1e30, policy->scale.mean, err) &&
           read_statistics(file->root, "feature_stds", 0, policy->scale.std, err);
}

static bool load_model_tar(struct as_policy *policy, struct as_input *input, struct as_error *err)
{
    struct as_torch_file file;
    bool ok = as_torch_open(&file, input, &(struct as_torch_options){.verify = true}, err);
    if (ok && !read_model_dict(policy, &file, err))
        ok = as_fail_at(err, "%s", input->name);
    as_torch_close(&file);
    return ok;
}

bool as_policy_load(struct as_policy *policy, const struct as_dense *dense, const char *path,
                    struct as_error *err)
{
    struct as_input input = {0};
    bool ok = as_policy_create(policy, dense, err) && as_input_open(&input, path, err) &&
              as_input_fill(&input, 32, err);
    if (ok && as_torch_recognise(input.next, as_input_available(&input)))
        ok = load_model_tar(policy, &input, err);
    else if (ok && as_safetensors_recognise(input.next, as_input_available(&input)))
        ok =
            as_input_seekable(&input) >= 0
                ? as_policy_checkpoint_read_policy(path, policy, err)
                : as_fail(err, AS_BAD_INPUT, "%s: a checkpoint must be an uncompressed file", path);
    else if (ok)
        ok = as_fail(err, AS_BAD_INPUT,
                     "%s is neither a checkpoint from as-train nor AutoShard's model.tar", path);
    as_input_close(&input);
    return ok;
}
