/* as-select: writes a record for each task of a data folder. */
#include "cli.h"
#include "core/number.h"
#include "sharding/dataset/select.h"

int main(int argc, char **argv)
{
    struct as_select_options select = {.settings = as_table_settings_unset()};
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
        AS_OPT_CHOICE(0, "dtype", &select.settings.dtype, as_dtype_names,
                      "data type of the embedding weights (default fp16)"),
        AS_OPT_CHOICE(0, "pooling", &select.settings.pooling, as_pooling_names,
                      "pooling mode (default sum)"),
        AS_OPT_FLAG(0, "weighted", &weighted, "lookups have per-sample weights"),
        AS_OPT_CHOICE(0, "optimizer", &select.settings.optimizer, as_optimizer_names,
                      "optimizer of the tables, whose state counts as memory (default: none)"),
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
    bool ok = as_select_stream(&select, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
