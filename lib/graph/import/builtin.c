/* Validates the options of a built-in model, builds it, and describes it in a record. */
#include "graph/import/builtin.h"

#include "core/json_writer.h"
#include "core/names.h"
#include "core/number.h"
#include "graph/import/layers.h"

static const char *const model_names[] = {"gnmt_v2", "gnmt",        "attention_nmt",
                                          "nmt",     "transformer", NULL};
const char *const as_cell_names[] = {"lstm", "gru", NULL};
const char *const as_encoder_names[] = {"gnmt", "bi", "uni", NULL};
const char *const as_transformer_names[] = {"big", "base", "tiny", NULL};

/* The FLOP rate and bandwidth are those of a GeForce RTX 2080 in fp32. */
static const struct as_roofline default_roofline = {
    .tflops = 10.1, .gb_per_s = 448, .launch_us = 5};

struct as_builtin_config as_builtin_config_unset(void)
{
    return (struct as_builtin_config){.batch_size = -1,
                                      .length = -1,
                                      .vocabulary = -1,
                                      .layers = -1,
                                      .units = -1,
                                      .cell = -1,
                                      .encoder = -1,
                                      .transformer = -1,
                                      .roofline = {.tflops = -1, .gb_per_s = -1, .launch_us = -1}};
}

static bool find_model(const char *name, int *model, struct as_error *err)
{
    static const char *const image_models[] = {
        "inception_v3",   "nasnet_mobile", "nasnet_large", "nasnet_cifar",
        "pnasnet_mobile", "pnasnet_large", "cifarnet",     NULL};
    if (as_name_is_among(name, image_models))
        return as_fail(err, AS_USAGE,
                       "%s is not built in; export a PyTorch module of it with as-graph-torch or "
                       "autoshard_torch.export_graph, which profile it: see autoshard-torch(7)",
                       name);
    if (as_name_is_among(name, (const char *const[]){"keras_nmt", "separate_cell_nmt", NULL}))
        return as_fail(err, AS_USAGE,
                       "%s is not built in; the nearest is --model-name nmt --encoder-type uni "
                       "--no-residual",
                       name);
    return as_parse_choice(name, "--model-name", model_names, model, err) ||
           as_mark_usage_error(err);
}

static bool check_config(const struct as_builtin_config *c, struct as_error *err)
{
    if (c->model == AS_TRANSFORMER)
        return true;
    if (c->is_residual && c->no_residual)
        return as_fail(err, AS_USAGE, "give --residual or --no-residual, not both");
    if (c->encoder == AS_ENCODER_BI && c->layers > 0 && c->layers % 2 != 0)
        return as_fail(err, AS_USAGE,
                       "--num-layers is %" PRId64 ", but --encoder-type bi needs an even number: "
                       "half of them run in each direction",
                       c->layers);
    if (c->encoder <= AS_ENCODER_GNMT && c->layers == 1)
        return as_fail(err, AS_USAGE,
                       "--num-layers is 1, but GNMT's encoder has at least 2; add --encoder-type "
                       "uni");
    return true;
}

#define SET_DEFAULT(field, fallback) ((field) = (field) < 0 ? (fallback) : (field))

bool as_builtin_config_resolve(struct as_builtin_config *c, struct as_error *err)
{
    if (!find_model(c->name ? c->name : model_names[0], &c->model, err) || !check_config(c, err))
        return false;
    c->name = model_names[c->model];
    c->is_residual = !c->no_residual;
    SET_DEFAULT(c->batch_size, 128);
    SET_DEFAULT(c->length, 40);
    SET_DEFAULT(c->vocabulary, c->model == AS_TRANSFORMER ? 33708 : 30000);
    SET_DEFAULT(c->layers, c->model == AS_TRANSFORMER ? 6 : 4);
    SET_DEFAULT(c->units, 512);
    SET_DEFAULT(c->cell, AS_CELL_LSTM);
    SET_DEFAULT(c->encoder, AS_ENCODER_GNMT);
    SET_DEFAULT(c->transformer, AS_TRANSFORMER_BIG);
    SET_DEFAULT(c->roofline.tflops, default_roofline.tflops);
    SET_DEFAULT(c->roofline.gb_per_s, default_roofline.gb_per_s);
    SET_DEFAULT(c->roofline.launch_us, default_roofline.launch_us);
    return true;
}

/* A lower bound on the number of ops, so that an oversized model is refused before it is built. */
static double min_ops(const struct as_builtin_config *c, bool forward_only)
{
    const double layers = (double)c->layers, cells = 2 * layers * (double)c->length;
    if (c->model == AS_TRANSFORMER)
        return layers * (forward_only ? 58 : 140);
    return cells * (c->cell == AS_CELL_GRU ? 2 : 1) * (forward_only ? 2 : 5);
}

bool as_builtin_build(const struct as_builtin_config *c, bool forward_only,
                      enum as_graph_optimizer optimizer, struct as_builtin_model *built,
                      struct as_error *err)
{
    struct as_model_builder builder = {.roofline = c->roofline,
                                       .disables_colocation =
                                           c->disables_colocation && c->model != AS_TRANSFORMER};
    *built = (struct as_builtin_model){0};
    if (min_ops(c, forward_only) > AS_MAX_OPS)
        return as_fail(
            err, AS_TOO_LARGE,
            "%s would have over %.0f ops, and a graph may have %d at most; lower --num-layers%s",
            c->name, min_ops(c, forward_only), AS_MAX_OPS,
            c->model == AS_TRANSFORMER ? "" : " or --max-seq-length");
    const as_tensor_id loss = c->model == AS_TRANSFORMER ? as_builtin_transformer(&builder, c)
                                                         : as_builtin_recurrent(&builder, c);
    if (!forward_only)
        as_model_add_backward(&builder, loss, optimizer);
    built->parameters = builder.parameters;
    built->forward_flops = builder.flops;
    return as_model_builder_finish(&builder, &built->graph, err) ||
           as_fail_at(err, "%s is too large at these sizes", c->name);
}

static void emit_shape(const struct as_builtin_config *c, struct as_strbuf *out)
{
    as_json_begin(out, "shape", '{');
    as_json_put_int(out, "max_seq_length", c->length);
    as_json_put_int(out, "vocab_size", c->vocabulary);
    as_json_put_int(out, "num_layers", c->layers);
    if (c->model == AS_TRANSFORMER) {
        as_json_put_string(out, "transformer_type", as_transformer_names[c->transformer]);
    } else {
        as_json_put_int(out, "rnn_units", c->units);
        as_json_put_string(out, "rnn_unit_type", as_cell_names[c->cell]);
        as_json_put_string(out, "encoder_type", as_encoder_names[c->encoder]);
        as_json_put_bool(out, "residual", c->is_residual);
    }
    as_json_end(out, '}');
}

void as_builtin_emit(const struct as_builtin_config *c, const struct as_builtin_model *built,
                     struct as_strbuf *out)
{
    char name[32];
    snprintf(name, sizeof name, "transformer_%s", as_transformer_names[c->transformer]);
    as_json_put_string(out, "name", c->model == AS_TRANSFORMER ? name : c->name);
    as_json_put_string(out, "source", c->name);
    as_json_put_string(out, "costs", "estimated");
    as_json_begin(out, "roofline", '{');
    as_json_put_real(out, "tflops", c->roofline.tflops);
    as_json_put_real(out, "memory_bandwidth", c->roofline.gb_per_s);
    as_json_put_real(out, "launch_us", c->roofline.launch_us);
    as_json_end(out, '}');
    as_json_put_int(out, "batch_size", c->batch_size);
    emit_shape(c, out);
    as_json_put_real(out, "parameters", built->parameters);
    as_json_put_real(out, "forward_flops", built->forward_flops);
}
