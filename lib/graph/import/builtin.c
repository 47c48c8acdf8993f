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

/* The first two are those of a GeForce RTX 2080 in single precision. */
static const struct as_roofline usual_roofline = {10.1, 448, 5};

struct as_builtin_config as_builtin_config_unset(void)
{
    return (struct as_builtin_config){NULL, -1, -1, -1, -1, -1, -1, -1, -1, .roofline = {-1, -1, -1}};
}

static bool find_model(const char *name, int *model, struct as_error *err)
{
    static const char *const images[] = {
        "inception_v3",   "nasnet_mobile", "nasnet_large", "nasnet_cifar",
        "pnasnet_mobile", "pnasnet_large", "cifarnet",     NULL};
    if (as_name_is_among(name, images))
        return as_fail(err, AS_USAGE,
                       "%s is not built in; export a PyTorch module of it with as-graph-torch or "
                       "autoshard_torch.export_graph, which profile it: see autoshard-torch(7)",
                       name);
    if (as_name_is_among(name, (const char *const[]){"keras_nmt", "separate_cell_nmt", NULL}))
        return as_fail(err, AS_USAGE,
                       "%s is not built in; the nearest is --model-name nmt --encoder-type uni "
                       "--no-residual",
                       name);
    return as_parse_choice(name, "--model-name", model_names, model, err) || as_mark_usage_error(err);
}

static bool check_design(const struct as_builtin_config *d, struct as_error *err)
{
    if (d->model == AS_TRANSFORMER)
        return true;
    if (d->is_residual && d->is_not_residual)
        return as_fail(err, AS_USAGE, "give --residual or --no-residual, not both");
    if (d->encoder == AS_ENCODER_BI && d->layers > 0 && d->layers % 2 != 0)
        return as_fail(err, AS_USAGE,
                       "--num-layers is %" PRId64 ", but --encoder-type bi needs an even number: "
                       "half of them run in each direction",
                       d->layers);
    if (d->encoder <= AS_ENCODER_GNMT && d->layers == 1)
        return as_fail(err, AS_USAGE,
                       "--num-layers is 1, but GNMT's encoder has at least 2; add --encoder-type "
                       "uni");
    return true;
}

#define OR_ELSE(field, usual) ((field) = (field) < 0 ? (usual) : (field))

bool as_builtin_config_resolve(struct as_builtin_config *d, struct as_error *err)
{
    if (!find_model(d->name ? d->name : model_names[0], &d->model, err) || !check_design(d, err))
        return false;
    d->name = model_names[d->model];
    d->is_residual = !d->is_not_residual;
    OR_ELSE(d->batch_size, 128);
    OR_ELSE(d->length, 40);
    OR_ELSE(d->vocabulary, d->model == AS_TRANSFORMER ? 33708 : 30000);
    OR_ELSE(d->layers, d->model == AS_TRANSFORMER ? 6 : 4);
    OR_ELSE(d->units, 512);
    OR_ELSE(d->cell, AS_CELL_LSTM);
    OR_ELSE(d->encoder, AS_ENCODER_GNMT);
    OR_ELSE(d->transformer, AS_TRANSFORMER_BIG);
    OR_ELSE(d->roofline.tflops, usual_roofline.tflops);
    OR_ELSE(d->roofline.gb_per_s, usual_roofline.gb_per_s);
    OR_ELSE(d->roofline.launch_us, usual_roofline.launch_us);
    return true;
}

/* Never too many, so that what cannot fit is refused before it is built. */
static double fewest_ops(const struct as_builtin_config *d, bool forward_only)
{
    const double layers = (double)d->layers, cells = 2 * layers * (double)d->length;
    if (d->model == AS_TRANSFORMER)
        return layers * (forward_only ? 58 : 140);
    return cells * (d->cell == AS_CELL_GRU ? 2 : 1) * (forward_only ? 2 : 5);
}

bool as_builtin_build(const struct as_builtin_config *d, bool forward_only, enum as_graph_optimizer update,
                     struct as_builtin_model *built, struct as_error *err)
{
    struct as_model_builder tape = {d->roofline, d->ignores_groups && d->model != AS_TRANSFORMER};
    *built = (struct as_builtin_model){0};
    if (fewest_ops(d, forward_only) > AS_MAX_OPS)
        return as_fail(err, AS_TOO_LARGE,
                       "%s would have over %.0f ops, and a graph may have %d; lower --num-layers%s",
                       d->name, fewest_ops(d, forward_only), AS_MAX_OPS,
                       d->model == AS_TRANSFORMER ? "" : " or --max-seq-length");
    const as_tensor_id loss =
        d->model == AS_TRANSFORMER ? as_builtin_transformer(&tape, d) : as_builtin_recurrent(&tape, d);
    if (!forward_only)
        as_model_add_backward(&tape, loss, update);
    built->parameters = tape.parameters;
    built->forward_flops = tape.flops;
    return as_model_builder_finish(&tape, &built->graph, err) ||
           as_fail_at(err, "%s is too large at these sizes", d->name);
}

static void emit_shape(const struct as_builtin_config *d, struct as_strbuf *out)
{
    as_json_begin(out, "shape", '{');
    as_json_put_int(out, "max_seq_length", d->length);
    as_json_put_int(out, "vocab_size", d->vocabulary);
    as_json_put_int(out, "num_layers", d->layers);
    if (d->model == AS_TRANSFORMER) {
        as_json_put_string(out, "transformer_type", as_transformer_names[d->transformer]);
    } else {
        as_json_put_int(out, "rnn_units", d->units);
        as_json_put_string(out, "rnn_unit_type", as_cell_names[d->cell]);
        as_json_put_string(out, "encoder_type", as_encoder_names[d->encoder]);
        as_json_put_bool(out, "residual", d->is_residual);
    }
    as_json_end(out, '}');
}

void as_builtin_emit(const struct as_builtin_config *d, const struct as_builtin_model *built,
                    struct as_strbuf *out)
{
    char name[32];
    snprintf(name, sizeof name, "transformer_%s", as_transformer_names[d->transformer]);
    as_json_put_string(out, "name", d->model == AS_TRANSFORMER ? name : d->name);
    as_json_put_string(out, "source", d->name);
    as_json_put_string(out, "costs", "estimated");
    as_json_begin(out, "roofline", '{');
    as_json_put_real(out, "tflops", d->roofline.tflops);
    as_json_put_real(out, "memory_bandwidth", d->roofline.gb_per_s);
    as_json_put_real(out, "launch_us", d->roofline.launch_us);
    as_json_end(out, '}');
    as_json_put_int(out, "batch_size", d->batch_size);
    emit_shape(d, out);
    as_json_put_real(out, "parameters", built->parameters);
    as_json_put_real(out, "forward_flops", built->forward_flops);
}
