#include "cli.h"
#include "export/export.h"

int main(int argc, char **argv)
{
    struct as_export_options export = as_export_defaults();
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_CHOICE('f', "format", &export.format, as_export_format_names, "required"),
        AS_OPT_CHOICE(0, "device", &export.device, as_export_device_names,
                      "what the model runs on, if not GPUs"),
        AS_OPT_CHOICE(0, "optimizer", &export.optimizer, as_optimizer_names,
                      "what will train the tables; required unless the task names it"),
        AS_OPT_CHOICE(0, "dtype", &export.dtype, as_dtype_names,
                      "of the tables' weights, if not the task's"),
        AS_OPT_INT(0, "devices-per-host", &export.devices_per_host, 1, AS_MAX_DEVICES,
                   "of the job, if not the plan's"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_command command = {
        "as-export", "--format NAME [OPTION...] [FILE]",
        "Write each plan or placement in the form that a trainer loads.", options, &operand};
    as_cli_parse(&command, argc, argv);
    export.input = as_cli_input(operand, input);

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_export_stream(&export, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
