#include "cli.h"
#include "sharding/cost/costmodel.h"

#define TASK_CLAIMS(claims)                                                                        \
    AS_OPT_INT('b', "batch-size", &(claims)->batch_size, 1, AS_MAX_BATCH,                          \
               "of records that state none"),                                                      \
        AS_OPT_CHOICE(0, "dtype", &(claims)->dtype, as_dtype_names, "of records that state none")
#define ALL_CLAIMS(claims)                                                                         \
    AS_OPT_TEXT(0, "hardware", &(claims)->hardware, "NAME",                                        \
                "what timed the records that do not say"),                                         \
        AS_OPT_TEXT(0, "backend", &(claims)->backend, "NAME", "and with whose kernels"),           \
        TASK_CLAIMS(claims)

int main(int argc, char **argv)
{
    struct as_costmodel_options o = as_costmodel_defaults();
    const char *operand = NULL, *input = NULL;
    const struct as_option model_file =
        AS_OPT_TEXT('c', "cost-model", &o.cost_model, "FILE", "required; from as-costmodel fit");
    const struct as_option sample[] = {
        AS_OPT_INT('n', "plans", &o.plans, 1, 1000000, "plans for each task"),
        AS_OPT_INT(0, "max-tables", &o.max_tables, 1, AS_MAX_TABLES, "the most shards in a load"),
        AS_OPT_BYTES('m', "max-memory", &o.max_memory, "of a load that has several shards"),
        AS_OPT_REAL(0, "other-widths", &o.other_widths, 0, 1,
                    "the share of tables whose width is drawn from --dims"),
        AS_OPT_TEXT(0, "dims", &o.dims, "A,B,...", "widths to draw from"),
        AS_OPT_REAL(0, "pieces", &o.pieces, 0, 1, "the share of tables cut by rows or columns"),
        AS_OPT_SEED(&o.seed, "for all that is drawn"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_option fit[] = {
        AS_OPT_TEXT('o', "out", &o.out, "FILE", "required; the model file to write"),
        AS_OPT_CHOICE(0, "model", &o.kind, as_cost_kind_names, "the architecture"),
        AS_OPT_CHOICE(0, "loss", &o.loss, as_cost_loss_names, "the error to make small"),
        AS_OPT_INT('e', "epochs", &o.epochs, 1, 1000000, "the most epochs"),
        AS_OPT_INT(0, "patience", &o.patience, 1, 1000000,
                   "epochs without gain before it slows down, or at the fourth time stops"),
        AS_OPT_REAL(0, "learning-rate", &o.learning_rate, 1e-9, 1, "Adam's, at the start"),
        ALL_CLAIMS(&o.claims),
        AS_OPT_SEED(&o.seed, "for the first weights, and for what is held out"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_option predict[] = {model_file, TASK_CLAIMS(&o.claims), AS_OPT_INPUT(&input),
                                        AS_OPT_END};
    const struct as_option eval[] = {model_file, ALL_CLAIMS(&o.claims), AS_OPT_INPUT(&input),
                                     AS_OPT_END};
    const struct as_command commands[] = {
        {"as-costmodel sample", "[OPTION...] [FILE]", "Turn tasks into varied plans worth timing.",
         sample, &operand},
        {"as-costmodel fit", "--out FILE [OPTION...] [FILE]",
         "Learn a cost model from measured records.", fit, &operand},
        {"as-costmodel predict", "--cost-model FILE [OPTION...] [FILE]",
         "Add each device's predicted time to planned records.", predict, &operand},
        {"as-costmodel eval", "--cost-model FILE [OPTION...] [FILE]",
         "Score a cost model on measured records, beside straight lines.", eval, &operand},
        {NULL},
    };
    as_costmodel_subcommand *const jobs[] = {as_costmodel_sample, as_costmodel_fit, as_costmodel_predict,
                                      as_costmodel_eval};
    const size_t chosen = as_cli_parse_verb("as-costmodel", commands, argc, argv);
    o.input = as_cli_input(operand, input);

    struct as_error err;
    int64_t failures = 0;
    bool ok = jobs[chosen](&o, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
