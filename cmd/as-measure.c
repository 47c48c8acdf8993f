#include "cli.h"
#include "sharding/measure/links.h"
#include "sharding/measure/measure.h"
#include "harness_options.h"

struct request {
    struct as_measure_options measure;
    bool distributed, links;
    int64_t devices_per_host;
    double timeout;
    const char *out;
};

static bool check(const struct request *r, struct as_error *err)
{
    const struct as_measure_options *m = &r->measure, usual = as_measure_defaults();
    if (r->links && (r->distributed || m->input != usual.input || m->window != usual.window ||
                     m->indices || m->data_dir || m->seed))
        return as_fail(err, AS_USAGE, "--links reads no records, and takes no options about them");
    if (r->devices_per_host && !r->links)
        return as_fail(err, AS_USAGE, "--devices-per-host applies only to --links");
    if (r->timeout > 0 && !r->links && !r->distributed)
        return as_fail(err, AS_USAGE, "--timeout applies only to --distributed and --links");
    if (!r->links && !r->distributed && as_comm_launched() > 1)
        as_notice(&as_cli_observer, "without --distributed, each rank measures alone");
    return true;
}

int main(int argc, char **argv)
{
    struct request r = {as_measure_defaults()};
    struct as_measure_options *measure = &r.measure;
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_HARNESS_OPTIONS(&measure->rig, "GPUs to spread the loads over", "12"),
        AS_OPT_TEXT('w', "window", &measure->window, "N|all",
                    "the most records timed as one group"),
        AS_OPT_CHOICE(0, "indices", &measure->indices, as_indices_names, "where ids come from"),
        AS_OPT_TEXT(0, "data-dir", &measure->data_dir, "DIR",
                    "the folder with the trace (default: each record's data_dir)"),
        AS_OPT_SEED(&measure->seed, "for synthetic ids"),
        AS_OPT_FLAG(0, "distributed", &r.distributed,
                    "under mpirun: run the whole step, with a rank for each device"),
        AS_OPT_FLAG(0, "links", &r.links,
                    "under mpirun: time the exchanges, and write a topology for as-plan"),
        AS_OPT_INT(0, "devices-per-host", &r.devices_per_host, 1, AS_MAX_DEVICES,
                   "for --links: take this many ranks for a host (default: the real hosts)"),
        AS_OPT_TIMEOUT(&r.timeout),
        AS_OPT_INPUT(&input),
        AS_OPT_TEXT('o', "out", &r.out, "FILE", "write here, not to standard output"),
        AS_OPT_END,
    };
    const struct as_command command = {"as-measure", "[OPTION...] [FILE]",
                                       "Run each device's load of each plan, and time it.", options,
                                       &operand};
    as_cli_parse(&command, argc, argv);
    if (operand || input)
        measure->input = as_cli_input(operand, input);

    struct as_error err;
    struct as_text topology = {0};
    int64_t failures = 0;
    FILE *out = NULL;
    bool ok = check(&r, &err) &&
              (!(r.distributed || r.links) || (measure->rig.comm = as_cli_join(r.timeout, &err))) &&
              (!r.links || as_measure_links(&measure->rig, r.devices_per_host, &as_cli_observer,
                                            &topology, &err)) &&
              (out = as_cli_output(r.out, AS_OUTLET_WHOLE, &measure->input, 1, &err));
    if (ok && r.links)
        ok = as_comm_place(measure->rig.comm)->rank > 0 || as_text_write(&topology, out, &err);
    else if (ok)
        ok = as_measure_stream(measure, out, &as_cli_observer, &failures, &err);
    as_text_free(&topology);
    return as_cli_finish(ok, failures, &err);
}
