/* as-costmodel: samples plans to measure, and fits, applies and evaluates cost models. */
#include "cli.h"
#include "sharding/cost/costmodel.h"

#define TASK_SETUP_OPTIONS(declared, batch_default, dtype_default)                                 \
    AS_OPT_INT('b', "batch-size", &(declared)->batch_size, 1, AS_MAX_BATCH,                        \
               "batch size for records that state none (default: " batch_default ")"),             \
        AS_OPT_CHOICE(0, "dtype", &(declared)->dtype, as_dtype_names,                              \
                      "weight data type for records that state none (default: " dtype_default ")")
#define SETUP_OPTIONS(declared)                                                                    \
    AS_OPT_TEXT(0, "hardware", &(declared)->hardware, "NAME",                                      \
                "hardware to assume for records that name none (default: unknown)"),               \
        AS_OPT_TEXT(0, "backend", &(declared)->backend, "NAME",                                    \
                    "backend to assume for records that name none (default: unknown)"),            \
        TASK_SETUP_OPTIONS(declared, "unknown", "unknown")

int main(int argc, char **argv)
{
    struct as_costmodel_options o = as_costmodel_defaults();
    const char *operand = NULL, *input = NULL;
    const struct as_option model_file = AS_OPT_TEXT('c', "cost-model", &o.cost_model, "FILE",
                                                    "model file from as-costmodel fit (required)");
    const struct as_option sample[] = {
        AS_OPT_INT('n', "plans", &o.plans, 1, 1000000, "number of plans for each task"),
        AS_OPT_INT(0, "max-tables", &o.max_tables, 1, AS_MAX_TABLES,
                   "maximum number of shards in a load"),
        AS_OPT_BYTES('m', "max-memory", &o.max_memory,
                     "memory limit of a load with several shards"),
        AS_OPT_REAL(0, "other-widths", &o.redraw_fraction, 0, 1,
                    "fraction of tables whose embedding dimension is redrawn from --dims"),
        AS_OPT_TEXT(0, "dims", &o.dims, "A,B,...", "embedding dimensions to draw from"),
        AS_OPT_REAL(0, "pieces", &o.split_fraction, 0, 1,
                    "fraction of tables that are split by rows or columns"),
        AS_OPT_SEED(&o.seed, "seed of every random choice"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_option fit[] = {
        AS_OPT_TEXT('o', "out", &o.out, "FILE", "model file to write (required)"),
        AS_OPT_CHOICE(0, "model", &o.kind, as_cost_kind_names, "model architecture"),
        AS_OPT_CHOICE(0, "loss", &o.loss, as_cost_loss_names, "loss function"),
        AS_OPT_INT('e', "epochs", &o.epochs, 1, 1000000, "maximum number of epochs"),
        AS_OPT_INT(0, "patience", &o.patience, 1, 1000000,
                   "epochs without improvement before the learning rate is divided by 3; the "
                   "fourth such plateau ends training"),
        AS_OPT_REAL(0, "learning-rate", &o.learning_rate, 1e-9, 1, "initial learning rate of Adam"),
        SETUP_OPTIONS(&o.declared),
        AS_OPT_SEED(&o.seed, "seed of the initial weights, the data split and the shuffling"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_option predict[] = {model_file,
                                        TASK_SETUP_OPTIONS(&o.declared, "65536", "fp16"),
                                        AS_OPT_INPUT(&input), AS_OPT_END};
    const struct as_option eval[] = {model_file, SETUP_OPTIONS(&o.declared), AS_OPT_INPUT(&input),
                                     AS_OPT_END};
    const struct as_command commands[] = {
        {.name = "as-costmodel sample",
         .synopsis = "[OPTION...] [FILE]",
         .summary = "Turn tasks into varied plans to measure, as training data.",
         .options = sample,
         .operand = &operand},
        {.name = "as-costmodel fit",
         .synopsis = "--out FILE [OPTION...] [FILE]",
         .summary = "Fit a cost model to measured records.",
         .options = fit,
         .operand = &operand},
        {.name = "as-costmodel predict",
         .synopsis = "--cost-model FILE [OPTION...] [FILE]",
         .summary = "Add each device's predicted time to planned records.",
         .options = predict,
         .operand = &operand},
        {.name = "as-costmodel eval",
         .synopsis = "--cost-model FILE [OPTION...] [FILE]",
         .summary = "Score a cost model on measured records, against linear baselines.",
         .options = eval,
         .operand = &operand},
        {NULL},
    };
    as_costmodel_subcommand *const subcommands[] = {as_costmodel_sample, as_costmodel_fit,
                                                    as_costmodel_predict, as_costmodel_eval};
    const size_t chosen = as_cli_parse_subcommand("as-costmodel", commands, argc, argv);
    o.input = as_cli_input(operand, input);

    struct as_error err;
    int64_t failures = 0;
    bool ok = subcommands[chosen](&o, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
