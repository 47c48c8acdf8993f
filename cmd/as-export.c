/* as-export: converts plans and placements into the formats that other trainers load. */
#include "cli.h"
#include "export/export.h"

int main(int argc, char **argv)
{
    struct as_export_options export = as_export_defaults();
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_CHOICE('f', "format", &export.format, as_export_format_names,
                      "output format (required)"),
        AS_OPT_CHOICE(0, "device", &export.device, as_export_device_names,
                      "device type (default: cuda, or cpu for a plan made with --hardware cpu)"),
        AS_OPT_CHOICE(0, "optimizer", &export.optimizer, as_optimizer_names,
                      "optimizer of all tables (default: the task's; training needs one)"),
        AS_OPT_CHOICE(0, "dtype", &export.dtype, as_table_dtype_names,
                      "data type of the tables' weights (default: the task's)"),
        AS_OPT_INT(0, "devices-per-host", &export.devices_per_host, 1, AS_MAX_DEVICES,
                   "devices per host in the training job (default: the plan's)"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_command command = {
        .name = "as-export",
        .synopsis = "--format NAME [OPTION...] [FILE]",
        .summary = "Export plans to TorchRec, and placements to Accelerate or pipelining.",
        .options = options,
        .operand = &operand};
    as_cli_parse(&command, argc, argv);
    export.input = as_cli_input(operand, input);

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_export_stream(&export, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
