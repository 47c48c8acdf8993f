#include "cli.h"
#include "sharding/planner/algorithm.h"

int main(int argc, char **argv)
{
    struct as_plan_options o = as_plan_defaults();
    struct as_cluster_options *c = &o.cluster;
    const char *operand = NULL, *input = NULL;
    struct as_text algorithms = {0};
    as_text_puts(&algorithms, "each gives a record: ");
    as_algorithm_list(&algorithms);
    const struct as_option options[] = {
        AS_OPT_TEXT('a', "alg", &o.algs, "A,B,...", as_text_string(&algorithms)),
        AS_OPT_TEXT(0, "label", &o.label, "A,B,...",
                    "what reports call each algorithm's plans (default: its name)"),
        AS_OPT_TEXT(0, "hardware", &o.costs.hardware, "NAME",
                    "v100, a100-40, a100-80, h100, h200, b200, cpu or a preset's file: sets costs, "
                    "links and a GPU's memory (default: the h100's costs and links)"),
        AS_OPT_TEXT(
            'c', "cost-model", &o.costs.cost_model, "FILE",
            "from as-costmodel fit (default: the tables' cost_ms, or else the preset's formula)"),
        AS_OPT_CHOICE(0, "estimator", &o.costs.estimator, as_estimator_names,
                      "price with the preset's formula, or as TorchRec's planner does"),
        AS_OPT_TEXT(
            0, "checkpointpath", &o.checkpoint, "FILE",
            "the policy for --alg autoshard (default: model.safetensors, or else model.tar, "
            "in logs/autoshard)"),
        AS_OPT_SEED(&o.seed, "for search and random"),

        AS_OPT_INT('d', "ndevices", &c->ndevices, 1, AS_MAX_DEVICES,
                   "devices to spread tables over (default 8)"),
        AS_OPT_TEXT(
            'm', "max-memory", &c->max_memory, "SIZE",
            "of every device, or a list with one for each: GiB, or with a unit such as 400MB "
            "(default: that of --hardware, or else 7 GiB)"),
        AS_OPT_TEXT(0, "reserve", &c->reserve, "SIZE",
                    "to keep free on each device, or a share (default 15%, and 0 under "
                    "--memory-rule weights)"),
        AS_OPT_CHOICE(0, "memory-rule", &o.memory_rule, as_memory_rule_names,
                      "count weights alone, or a whole training step, as a search does by default"),
        AS_OPT_TEXT(0, "speeds", &c->speeds, "A,B,...",
                    "of each device, where the costs' own is 1"),
        AS_OPT_INT(0, "devices-per-host", &c->devices_per_host, 1, AS_MAX_DEVICES,
                   "consecutive devices that share a host (default 8)"),
        AS_OPT_CHOICE(0, "comm", &c->comm, as_comm_names,
                      "whether communication counts, as it does by default in a search"),
        AS_OPT_TEXT(
            0, "intra-bandwidth", &c->bandwidths[AS_INTRA], "RATE",
            "at which a device sends inside its host: 50GB/s, 400Gb/s (default: the preset's)"),
        AS_OPT_TEXT(0, "inter-bandwidth", &c->bandwidths[AS_INTER], "RATE",
                    "the same to other hosts (default: the preset's)"),
        AS_OPT_REAL(0, "intra-latency", &c->latencies_us[AS_INTRA], 0, 1e9,
                    "microseconds for an exchange inside a host (default: the preset's)"),
        AS_OPT_REAL(0, "inter-latency", &c->latencies_us[AS_INTER], 0, 1e9,
                    "the same between hosts (default: the preset's)"),
        AS_OPT_TEXT(0, "topology", &c->path, "FILE", "all of these as JSON; options win over it"),

        AS_OPT_TEXT(
            0, "sharding", &o.sharding, "A,B,...",
            "the types to choose among (default: all but the last): table_wise, column_wise, "
            "table_column_wise, row_wise, table_row_wise, grid_shard, data_parallel"),
        AS_OPT_FLAG(0, "replicate", &o.replicate,
                    "allow data_parallel too; the dense optimizer must train such tables"),
        AS_OPT_TEXT(0, "limit", &o.limits, "TABLE=A+B,...",
                    "the types for a table, by name or position"),
        AS_OPT_TEXT(0, "pin", &o.pins, "TABLE=N,...", "keep a table whole on device N"),
        AS_OPT_INT(0, "steps", &o.steps, 1, 1e13,
                   "the search's effort (default 2000000, and 2500 for each table)"),
        AS_OPT_REAL(0, "time-limit", &o.time_limit, 1e-6, 1e9,
                    "seconds after which a search is cut short"),
        AS_OPT_TEXT(0, "from", &o.from, "FILE",
                    "replan from the earlier plan in this file, by default on its devices"),
        AS_OPT_TEXT(0, "max-move", &o.max_move, "SIZE", "the most that replanning may move"),
        AS_OPT_FLAG(0, "freeze-sharding", &o.freeze_sharding, "replanning keeps each table's type"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_command command = {"as-plan", "[OPTION...] [FILE]",
                                       "Lay each task's tables across devices.", options, &operand};
    as_cli_parse(&command, argc, argv);
    o.input = as_cli_input(operand, input);
    as_text_free(&algorithms);

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_plan_stream(&o, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
