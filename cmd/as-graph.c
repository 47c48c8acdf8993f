/* as-graph: writes the operator graph of a profile or a built-in model as a record. */
#include "cli.h"
#include "core/names.h"
#include "core/unused_options.h"
#include "graph/import/import.h"

static bool has_model_option(const char *const *typed)
{
    while (*typed && !as_name_is_among(*typed, AS_NAMES(AS_BUILTIN_OPTIONS)))
        typed++;
    return *typed != NULL;
}

int main(int argc, char **argv)
{
    struct as_graph_import_options o = {.optimizer = -1, .config = as_builtin_config_unset()};
    struct as_builtin_config *config = &o.config;
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_TEXT('i', "input", &input, "FILE",
                    "the profile or records to read (default: standard input if it has data, or "
                    "else build a model)"),
        AS_OPT_FLAG(0, "forward-only", &o.forward_only, "leave out the backward pass"),
        AS_OPT_FLAG(0, "only-forward", &o.forward_only, "the same as --forward-only"),
        AS_OPT_CHOICE(0, "optimizer", &o.optimizer, as_graph_optimizer_names,
                      "optimizer of a PipeDream graph or built-in model (default adam)"),
        AS_OPT_TEXT(0, "placement", &o.split, "SPLIT",
                    "attach this split file to a dnn-partitioning graph, as its placement"),
        AS_OPT_TEXT(0, "model-name", &config->name, "NAME",
                    "the model to build if there is no FILE: gnmt_v2 (the default), gnmt, "
                    "attention_nmt, nmt, transformer"),
        AS_OPT_INT('b', "batch-size", &config->batch_size, 1, 1e9,
                   "sentences per batch (default 128)"),
        AS_OPT_INT(0, "max-seq-length", &config->length, 1, 1e9,
                   "tokens per sentence (default 40)"),
        AS_OPT_INT(0, "vocab-size", &config->vocabulary, 1, 1e9,
                   "vocabulary size (default 30000; for transformer 33708)"),
        AS_OPT_INT(0, "num-layers", &config->layers, 1, 1e9,
                   "layers in each of the encoder and decoder (default 4; for transformer 6)"),
        AS_OPT_INT(0, "rnn-units", &config->units, 1, 1e9, "RNN hidden size (default 512)"),
        AS_OPT_CHOICE(0, "rnn-unit-type", &config->cell, as_cell_names, "RNN cell (default lstm)"),
        AS_OPT_CHOICE(0, "encoder-type", &config->encoder, as_encoder_names,
                      "directions of the RNN encoder's layers (default gnmt)"),
        AS_OPT_FLAG(0, "residual", &config->is_residual,
                    "give the upper RNN layers residual connections (the default)"),
        AS_OPT_FLAG(0, "no-residual", &config->no_residual, "omit the RNN's residual connections"),
        AS_OPT_FLAG(0, "disable-nmt-colocation", &config->disables_colocation,
                    "allow the ops of one RNN cell on different devices"),
        AS_OPT_CHOICE(0, "transformer-type", &config->transformer, as_transformer_names,
                      "size of the Transformer (default big)"),
        AS_OPT_REAL(0, "tflops", &config->roofline.tflops, 1e-3, 1e6,
                    "peak TFLOP/s, to estimate op times (default 10.1, an RTX 2080's)"),
        AS_OPT_REAL(0, "memory-bandwidth", &config->roofline.gb_per_s, 1e-3, 1e6,
                    "memory bandwidth in GB/s, to estimate op times (default 448, an RTX 2080's)"),
        AS_OPT_REAL(0, "launch-us", &config->roofline.launch_us, 0, 1e6,
                    "launch overhead of an op, in microseconds (default 5)"),
        AS_OPT_END,
    };
    const struct as_command command = {
        .name = "as-graph",
        .synopsis = "[OPTION...] [FILE]",
        .summary = "Write the operator graph of a profile or a built-in model as a record.",
        .options = options,
        .operand = &operand};
    as_cli_parse(&command, argc, argv);
    const bool names_model = has_model_option(as_cli_observer.options);
    if (operand || input || (!names_model && as_cli_input_has_data()))
        o.input = as_cli_input(operand, input);
    else if (!names_model && as_cli_has_piped_input())
        as_warn(&as_cli_observer, "nothing arrived on standard input, so gnmt_v2 is built");

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_graph_import_stream(&o, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
