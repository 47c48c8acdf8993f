/* as-select: writes a record for each task of a data folder. */
#include "cli.h"
#include "core/number.h"
#include "sharding/dataset/select.h"
#include "sharding/plan/spelling.h"

/* The help lists our names for a setting, but other libraries' names are accepted too. */
#define OPT_SETTING(name, variable, names, help)                                                   \
    AS_OPT_(AS_OPTION_TEXT, 0, name, "NAME", help, .to.text = (variable), .choices = (names))

static bool parse_setting(const char *text, const char *option, const char *const *names,
                          int *setting, struct as_error *err)
{
    return !text || as_parse_spelling(text, option, names, setting, err) ||
           as_mark_usage_error(err);
}

int main(int argc, char **argv)
{
    struct as_select_options select = {.settings = as_table_settings_unset()};
    const char *dtype = NULL, *pooling = NULL, *optimizer = NULL, *forward = NULL, *backward = NULL;
    bool weighted = false;
    const struct as_option options[] = {
        AS_OPT_TEXT(0, "data-dir", &select.data_dir, "DIR",
                    "the data folder that holds TASKS (default: $AS_DATA_DIR, then "
                    "data/dlrm_datasets, then the built-in sample)"),
        AS_OPT_TEXT(0, "table-configs", &select.table_configs, "FILE",
                    "the table list (default: table_configs.json beside TASKS)"),
        AS_OPT_INT('n', "random", &select.random, 1, AS_MAX_EXACT,
                   "draw this many random tasks instead of reading TASKS"),
        AS_OPT_TEXT(0, "T-range", &select.t_range, "LOW,HIGH",
                    "number of tables in a random task: from LOW to HIGH-1, or one exact number "
                    "(default 80)"),
        AS_OPT_SEED(&select.seed, "random seed for --random"),
        AS_OPT_INT('b', "batch-size", &select.batch_size, 1, AS_MAX_BATCH,
                   "global batch size (default: the folder's)"),
        AS_OPT_INT(0, "dim", &select.dim, 1, AS_MAX_DIM,
                   "embedding dimension of every table (default: each table's own)"),
        OPT_SETTING(
            "dtype", &dtype, as_table_dtype_names,
            "data type of the weights, of which the integers imply inference (default fp16)"),
        OPT_SETTING("pooling", &pooling, as_pooling_names,
                    "pooling mode, where none makes sequence tables (default sum)"),
        AS_OPT_FLAG(0, "weighted", &weighted, "lookups have per-sample weights"),
        OPT_SETTING("optimizer", &optimizer, as_optimizer_names,
                    "optimizer of the tables, whose state counts as memory (default: not stated)"),
        OPT_SETTING("forward-precision", &forward, as_precision_names,
                    "precision of the embeddings that devices exchange (default: no codec)"),
        OPT_SETTING("backward-precision", &backward, as_precision_names,
                    "precision of the gradients that devices exchange (default: no codec)"),
        AS_OPT_FLAG(0, "inference", &select.is_inference,
                    "the tables are served and not trained, so they have no optimizer"),
        AS_OPT_END,
    };
    const struct as_command command = {
        .name = "as-select",
        .synopsis = "TASKS | --random N [OPTION...]",
        .summary = "Write a record for each task of a data folder.",
        .options = options,
        .operand = &select.name,
    };
    as_cli_parse(&command, argc, argv);
    if (weighted)
        select.settings.weighted = true;

    struct as_error err;
    int64_t failures = 0;
    struct as_table_settings *s = &select.settings;
    const bool ok =
        parse_setting(dtype, "--dtype", as_table_dtype_names, &s->dtype, &err) &&
        parse_setting(pooling, "--pooling", as_pooling_names, &s->pooling, &err) &&
        parse_setting(optimizer, "--optimizer", as_optimizer_names, &s->optimizer, &err) &&
        parse_setting(forward, "--forward-precision", as_precision_names,
                      &s->precisions[AS_QCOMM_FORWARD], &err) &&
        parse_setting(backward, "--backward-precision", as_precision_names,
                      &s->precisions[AS_QCOMM_BACKWARD], &err) &&
        as_select_stream(&select, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
