/* as-simulate: adds the simulated step time and peak memory to each placed graph. */
#include "cli.h"
#include "graph/sim/simulate.h"

int main(int argc, char **argv)
{
    struct as_simulate_options simulate = {.simulator = AS_SIMULATOR_CLOCK};
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_CHOICE(0, "simulator", &simulate.simulator, as_simulator_names,
                      "memory model; only clock counts received tensors"),
        AS_OPT_TEXT(0, "trace", &simulate.trace, "FILE",
                    "also write the simulated steps as a Chrome trace, for Perfetto"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_command command = {
        .name = "as-simulate",
        .synopsis = "[OPTION...] [FILE]",
        .summary =
            "Simulate one step of each placed graph: its time, and each device's peak memory.",
        .options = options,
        .operand = &operand};
    as_cli_parse(&command, argc, argv);
    simulate.input = as_cli_input(operand, input);

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_simulate_stream(&simulate, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
