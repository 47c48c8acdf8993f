/* as-synth: makes a synthetic data folder from statistics. */
#include "cli.h"
#include "folder_options.h"
#include "sharding/dataset/synth.h"

int main(int argc, char **argv)
{
    struct as_synth_options synth = as_synth_defaults();
    const struct as_option options[] = {
        AS_OPT_CHOICE('p', "preset", &synth.preset, as_preset_names,
                      "which built-in set of tables to generate (default meta)"),
        AS_OPT_INT(0, "num-tables", &synth.num_tables, 1, AS_MAX_TABLES,
                   "number of tables in the meta preset (default 856)"),
        AS_OPT_FLAG(0, "trace", &synth.trace, "also write one batch of synthetic ids as the trace"),
        AS_FOLDER_OPTIONS(synth.folder),
        AS_OPT_END,
    };
    const struct as_command command = {
        .name = "as-synth",
        .synopsis = "[--preset NAME | LIST] [--out-dir DIR] [OPTION...]",
        .summary = "Make a synthetic data folder from the statistics of a preset or a table list.",
        .options = options,
        .operand = &synth.list,
    };
    as_cli_parse(&command, argc, argv);

    struct as_error err;
    return as_cli_finish(as_synth(&synth, &as_cli_observer, &err), 0, &err);
}
