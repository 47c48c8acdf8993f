/* as-import: makes a data folder from a trace, a click log, Criteo's arrays or a table list. */
#include "cli.h"
#include "folder_options.h"
#include "sharding/dataset/import.h"

int main(int argc, char **argv)
{
    struct as_import_options import = {.folder = as_folder_defaults()};
    const char *operand = NULL, *data = NULL;
    const struct as_option options[] = {
        AS_FOLDER_OPTIONS(import.folder),
        AS_OPT_TEXT('c', "columns", &import.log.columns, "A,B,...",
                    "the categorical columns of a click log (default: those that --table-configs "
                    "names, or else RecBole's tokens or Criteo's)"),
        AS_OPT_TEXT(0, "num-embeddings-per-feature", &import.tables.num_embeddings_per_feature,
                    "A,B,...", "rows of each feature's table (default: inferred from the data)"),
        AS_OPT_INT(0, "num-embeddings", &import.tables.num_embeddings, 1, AS_MAX_ROWS,
                   "rows of every table (default: inferred from the data)"),
        AS_OPT_TEXT(0, "table-configs", &import.tables.table_configs, "FILE",
                    "a table list with the rows, dims and settings of the tables"),
        AS_OPT_TEXT(0, "row-ids", &import.tables.row_ids, "A,B,...",
                    "the columns whose values are already row numbers, or all, or none (default: "
                    "those whose rows are given, and arrays that do not hold hashes)"),
        AS_OPT_TEXT(0, "value-separator", &import.log.value_separator, "C",
                    "character between the values of a cell, or none, or a list like "
                    "tags=space,city=none (default: detected)"),
        AS_OPT_FLAG(0, "no-header", &import.log.no_header,
                    "the click log has no header; its columns are named 1, 2, ..."),
        AS_OPT_TEXT(0, "delimiter", &import.delimiter, "C",
                    "character between cells, or tab (default: detected from the first lines)"),
        AS_OPT_TEXT(0, "data", &data, "FILE",
                    "the file to import, as AutoShard names it (default: the FILE operand)"),
        AS_OPT_END,
    };
    const struct as_command command = {
        .name = "as-import",
        .synopsis = "FILE [--out-dir DIR] [OPTION...]",
        .summary = "Make a data folder from a PyTorch trace, a click log, TorchRec's Criteo arrays "
                   "or a table list.",
        .options = options,
        .operand = &operand,
    };
    as_cli_parse(&command, argc, argv);
    if (operand || data)
        import.path = as_cli_input(operand, data);

    struct as_error err;
    return as_cli_finish(as_import(&import, &as_cli_observer, &err), 0, &err);
}
