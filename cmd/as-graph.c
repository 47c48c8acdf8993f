#include "cli.h"
#include "core/names.h"
#include "core/unused_options.h"
#include "graph/import/import.h"

static bool describes_a_model(const char *const *typed)
{
    while (*typed && !as_name_is_among(*typed, AS_NAMES(AS_BUILTIN_OPTIONS)))
        typed++;
    return *typed != NULL;
}

int main(int argc, char **argv)
{
    struct as_graph_import_options intake = {.update = -1, .design = as_builtin_config_unset()};
    struct as_builtin_config *design = &intake.design;
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_TEXT('i', "input", &input, "FILE", "another way to name FILE; - is standard input"),
        AS_OPT_FLAG(0, "forward-only", &intake.forward_only, "leave out the backward pass"),
        AS_OPT_FLAG(0, "only-forward", &intake.forward_only, "the same"),
        AS_OPT_CHOICE(0, "optimizer", &intake.update, as_graph_optimizer_names,
                      "of a PipeDream graph or a built-in model, by default the first"),
        AS_OPT_TEXT(0, "placement", &intake.split, "SPLIT",
                    "attach this split to a dnn-partitioning graph"),
        AS_OPT_TEXT(0, "model-name", &design->name, "NAME",
                    "what to build without a FILE: gnmt_v2 (the default), gnmt, attention_nmt, "
                    "nmt, transformer"),
        AS_OPT_INT('b', "batch-size", &design->batch_size, 1, 1e9, "sentences (default 128)"),
        AS_OPT_INT(0, "max-seq-length", &design->length, 1, 1e9, "words in each (default 40)"),
        AS_OPT_INT(0, "vocab-size", &design->vocabulary, 1, 1e9,
                   "words of each language (default 30000; for transformer 33708)"),
        AS_OPT_INT(0, "num-layers", &design->layers, 1, 1e9,
                   "of the encoder, and of the decoder (default 4; for transformer 6)"),
        AS_OPT_INT(0, "rnn-units", &design->units, 1, 1e9, "the width of a cell (default 512)"),
        AS_OPT_CHOICE(0, "rnn-unit-type", &design->cell, as_cell_names, "by default the first"),
        AS_OPT_CHOICE(0, "encoder-type", &design->encoder, as_encoder_names,
                      "by default the first"),
        AS_OPT_FLAG(0, "residual", &design->is_residual,
                    "the upper recurrent layers are residual (the default)"),
        AS_OPT_FLAG(0, "no-residual", &design->is_not_residual, "they are not"),
        AS_OPT_FLAG(0, "disable-nmt-colocation", &design->ignores_groups,
                    "let the ops of one cell lie on different devices"),
        AS_OPT_CHOICE(0, "transformer-type", &design->transformer, as_transformer_names,
                      "by default the first"),
        AS_OPT_REAL(0, "tflops", &design->roofline.tflops, 1e-3, 1e6,
                    "for the estimates: a device's TFLOP/s (default 10.1, an RTX 2080's)"),
        AS_OPT_REAL(0, "memory-bandwidth", &design->roofline.gb_per_s, 1e-3, 1e6,
                    "its memory's GB/s (default 448, the same card's)"),
        AS_OPT_REAL(0, "launch-us", &design->roofline.launch_us, 0, 1e6,
                    "microseconds to start an op (default 5)"),
        AS_OPT_END,
    };
    const struct as_command command = {
        "as-graph", "[OPTION...] [FILE]",
        "Write the operator graph of a profile or a built-in model as a record.", options,
        &operand};
    as_cli_parse(&command, argc, argv);
    if (operand || input)
        intake.input = as_cli_input(operand, input);
    else if (!describes_a_model(as_cli_observer.options) && as_cli_has_piped_input())
        as_warn(&as_cli_observer, "building gnmt_v2; to read standard input, give - as the file");

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_graph_import_stream(&intake, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
