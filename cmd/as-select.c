#include "cli.h"
#include "core/number.h"
#include "sharding/dataset/select.h"

int main(int argc, char **argv)
{
    struct as_select_options select = {.traits = as_traits_unstated()};
    bool weighted = false;
    const struct as_option options[] = {
        AS_OPT_TEXT(0, "data-dir", &select.data_dir, "DIR",
                    "where to look for TASKS (default: $AS_DATA_DIR, then data/dlrm_datasets, then "
                    "the built-in sample)"),
        AS_OPT_TEXT(0, "table-configs", &select.table_configs, "FILE",
                    "the table list (default: table_configs.json beside TASKS)"),
        AS_OPT_INT('n', "random", &select.random, 1, AS_MAX_EXACT, "draw this many tasks"),
        AS_OPT_TEXT(0, "T-range", &select.t_range, "LOW,HIGH",
                    "tables in a drawn task: from LOW up to, not including, HIGH; or just N "
                    "(default 80)"),
        AS_OPT_SEED(&select.seed, "for --random"),
        AS_OPT_INT('b', "batch-size", &select.batch_size, 1, AS_MAX_BATCH,
                   "samples in a batch (default: the folder's)"),
        AS_OPT_INT(0, "dim", &select.dim, 1, AS_MAX_DIM, "give every table this width"),
        AS_OPT_CHOICE(0, "dtype", &select.traits.dtype, as_dtype_names,
                      "of the weights, by default the first"),
        AS_OPT_CHOICE(0, "pooling", &select.traits.pooling, as_pooling_names,
                      "of a bag's rows, by default the first"),
        AS_OPT_FLAG(0, "weighted", &weighted, "every id has a weight"),
        AS_OPT_CHOICE(0, "optimizer", &select.traits.optimizer, as_optimizer_names,
                      "train with this, and count its state and all buffers as memory"),
        AS_OPT_END,
    };
    const struct as_command command = {"as-select", "TASKS | --random N [OPTION...]",
                                       "Write a record for each task of a data folder.", options,
                                       &select.name};
    as_cli_parse(&command, argc, argv);
    if (weighted)
        select.traits.weighted = true;

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_select_stream(&select, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
