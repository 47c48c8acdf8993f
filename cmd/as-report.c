#include "cli.h"
#include "report/report.h"

int main(int argc, char **argv)
{
    struct as_report_options report = {.format = -1};
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_CHOICE('f', "format", &report.format, as_report_format_names,
                      "by default the ending of --out, or else the first"),
        AS_OPT_TEXT(0, "baseline", &report.baseline, "LABEL",
                    "what speed-ups are over (default: random, or else the first label)"),
        AS_OPT_FLAG(0, "explain", &report.explain,
                    "for each record, show the step's phases and what fills the memory"),
        AS_OPT_TEXT('c', "cost-model", &report.cost_model, "FILE",
                    "that --explain divides a device's time by (default: the plan's own costs)"),
        AS_OPT_TEXT('o', "out", &report.path, "FILE",
                    "write the report here, not to standard output"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_command command = {"as-report", "[OPTION...] [FILE]",
                                       "Compare the algorithms, placements and training runs in a "
                                       "stream of records, and draw them.",
                                       options, &operand};
    as_cli_parse(&command, argc, argv);
    report.input = as_cli_input(operand, input);

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_report(&report, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
