#include "cli.h"
#include "sharding/dataset/import.h"
#include "folder_options.h"

int main(int argc, char **argv)
{
    struct as_import_options import = {.folder = as_folder_defaults()};
    const char *operand = NULL, *data = NULL;
    const struct as_option options[] = {
        AS_FOLDER_OPTIONS(import.folder),
        AS_OPT_TEXT('c', "columns", &import.log.columns, "A,B,...",
                    "a log's categorical columns (default: Criteo's C1, C2, ...)"),
        AS_OPT_TEXT(0, "value-separator", &import.log.value_separator, "C",
                    "between several values in one cell, or none (default |)"),
        AS_OPT_FLAG(0, "no-header", &import.log.no_header,
                    "the log has no header; its columns are named 1, 2, ..."),
        AS_OPT_TEXT(0, "delimiter", &import.delimiter, "C",
                    "between cells, or tab (default: found from the first lines)"),
        AS_OPT_TEXT(0, "data", &data, "FILE", "AutoShard's way to name FILE"),
        AS_OPT_END,
    };
    const struct as_command command = {
        "as-import", "FILE [--out-dir DIR] [OPTION...]",
        "Make a data folder from a PyTorch trace, a click log or a table list.", options, &operand};
    as_cli_parse(&command, argc, argv);
    if (operand || data)
        import.path = as_cli_input(operand, data);

    struct as_error err;
    return as_cli_finish(as_import(&import, &as_cli_observer, &err), 0, &err);
}
