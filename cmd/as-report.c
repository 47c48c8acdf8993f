#include "cli.h"
#include "report/report.h"

int main(int argc, char **argv)
{
    struct as_report_options report = {.format = -1};
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_CHOICE('f', "format", &report.format, as_report_format_names,
                      "output format (default: from the extension of --out, or else table)"),
        AS_OPT_TEXT(
            0, "baseline", &report.baseline, "LABEL",
            "label that speed-ups are relative to (default: random, or else the first label)"),
        AS_OPT_FLAG(
            0, "explain", &report.explain,
            "break down each plan's or placement's step time and memory instead of comparing them"),
        AS_OPT_TEXT('c', "cost-model", &report.cost_model, "FILE",
                    "cost model with which --explain divides a device's compute among its shards "
                    "(default: the plan's own estimator)"),
        AS_OPT_TEXT('o', "out", &report.path, "FILE",
                    "file to write the report to (default: standard output)"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_command command = {
        .name = "as-report",
        .synopsis = "[OPTION...] [FILE]",
        .summary = "Compare sharding plans, training runs, compressions and graph placements.",
        .options = options,
        .operand = &operand,
    };
    as_cli_parse(&command, argc, argv);
    report.input = as_cli_input(operand, input);

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_report(&report, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
