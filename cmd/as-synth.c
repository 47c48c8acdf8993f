#include "cli.h"
#include "sharding/dataset/synth.h"
#include "folder_options.h"

int main(int argc, char **argv)
{
    struct as_synth_options synth = as_synth_defaults();
    const struct as_option options[] = {
        AS_OPT_CHOICE('p', "preset", &synth.preset, as_preset_names,
                      "Meta's tables (the default), MLPerf's, or one of EMBark's workloads"),
        AS_OPT_INT(0, "num-tables", &synth.num_tables, 1, AS_MAX_TABLES,
                   "tables in the meta preset (default 856)"),
        AS_OPT_FLAG(0, "trace", &synth.trace, "also write one batch of ids"),
        AS_FOLDER_OPTIONS(synth.folder),
        AS_OPT_END,
    };
    const struct as_command command = {
        "as-synth", "[--preset NAME | LIST] [--out-dir DIR] [OPTION...]",
        "Make a synthetic data folder from a preset's statistics or a table list's.", options,
        &synth.list};
    as_cli_parse(&command, argc, argv);

    struct as_error err;
    return as_cli_finish(as_synth(&synth, &as_cli_observer, &err), 0, &err);
}
