#include "cli.h"
#include "graph/placer/options.h"

int main(int argc, char **argv)
{
    struct as_place_options o = as_place_defaults();
    struct as_cluster_options *c = &o.cluster;
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_TEXT('a', "alg", &o.algs, "A,B,...",
                    "each gives a record: search (the default), m_topo, m_topo_nonuniform, m_etf, "
                    "m_etf_reserve, m_sct, m_sct_reserve, w_tf, w_clu, w_inc, pesto_clu"),
        AS_OPT_TEXT(0, "placement_method", &o.algs, "NAME", "the same as --alg"),
        AS_OPT_TEXT(0, "label", &o.labels, "A,B,...", "what reports call each algorithm's results"),
        AS_OPT_CHOICE(0, "simulator", &o.simulator, as_simulator_names,
                      "whose peaks must keep the limits"),
        AS_OPT_TEXT(0, "keep-modules", &o.keep_modules, "PATTERN,...",
                    "keep each such module whole, as in 'transformer.h.*', and every leaf module"),
        AS_OPT_SEED(&o.seed, "for the search"),

        AS_OPT_INT('d', "ndevices", &c->ndevices, 1, AS_MAX_GRAPH_DEVICES,
                   "devices to place ops on (default 4)"),
        AS_OPT_INT(0, "num_gpus", &c->ndevices, 1, AS_MAX_GRAPH_DEVICES, "the same as --ndevices"),
        AS_OPT_TEXT('m', "max-memory", &c->max_memory, "SIZE",
                    "of every device, or a list with one for each: GiB, or with a unit such as "
                    "400MB (default: no limit)"),
        AS_OPT_TEXT(0, "reserve", &c->reserve, "SIZE",
                    "to keep free of that, or a share such as 15%"),
        AS_OPT_REAL(0, "memory_fraction", &o.memory_fraction, 1e-6, 1,
                    "the share of each device's memory that may be used"),
        AS_OPT_REAL(0, "placer_memory_fraction", &o.placer_memory_fraction, 1e-6, 1,
                    "the share of that which the placers aim for"),
        AS_OPT_TEXT(0, "speeds", &c->speeds, "A,B,...", "of each device, where the ops' own is 1"),
        AS_OPT_INT(0, "devices-per-host", &c->devices_per_host, 1, AS_MAX_GRAPH_DEVICES,
                   "consecutive devices that share a host (default: all)"),
        AS_OPT_TEXT(0, "intra-bandwidth", &c->bandwidths[AS_INTRA], "RATE",
                    "at which a device sends inside its host: 50GB/s, 400Gb/s (default 5.7GB/s)"),
        AS_OPT_TEXT(0, "inter-bandwidth", &c->bandwidths[AS_INTER], "RATE",
                    "the same to other hosts"),
        AS_OPT_REAL(0, "intra-latency", &c->latencies_us[AS_INTRA], 0, 1e9,
                    "microseconds for each tensor inside a host (default 134)"),
        AS_OPT_REAL(0, "inter-latency", &c->latencies_us[AS_INTER], 0, 1e9,
                    "the same between hosts"),
        AS_OPT_TEXT(0, "topology", &c->path, "FILE",
                    "devices and links as JSON, as for as-plan; options win over it"),
        AS_OPT_TEXT(0, "comm_cost_coeffs", &o.comm_cost_coeffs, "A,K",
                    "the link as A microseconds a byte and K a tensor (default 0.0001754,134)"),
        AS_OPT_REAL(0, "comm_cost_factor", &o.comm_cost_factor, 0, 1e6, "scales every transfer"),
        AS_OPT_REAL(0, "cost_factor", &o.cost_factor, 1e-6, 1e6, "scales every transfer and op"),

        AS_OPT_CHOICE(0, "objective", &o.objective, as_objective_names,
                      "what the search lowers: by default the step, or else the highest peak"),
        AS_OPT_FLAG(0, "stages", &o.in_stages,
                    "search for a pipeline: contiguous parts, and the least slowest stage"),
        AS_OPT_INT(0, "steps", &o.steps, 1, 1e15,
                   "the search's effort, in ops simulated (default: by the graph's size)"),
        AS_OPT_REAL(0, "time-limit", &o.time_limit, 1e-6, 1e9,
                    "seconds after which a search is cut short"),

        AS_OPT_CHOICE(0, "grouper", &o.grouper, as_grouper_names,
                      "for m_* (default tf) and the start of w_inc (coplace)"),
        AS_OPT_CHOICE(0, "placer_type", &o.placer_type, as_placer_type_names,
                      "for m_* (default: default) and the start of w_inc (fusion)"),
        AS_OPT_FLAG(0, "fusion_check_disjoint_paths", &o.checks_disjoint_paths,
                    "also fuse an edge that is the only path between its ends"),
        AS_OPT_FLAG(0, "fusion_allow_cycle", &o.allows_cycle,
                    "is refused, since ops on a cycle never run"),
        AS_OPT_REAL(0, "sct_threshold", &o.sct_threshold, 0, 1,
                    "up to which m_sct takes an edge for a favourite (default 0.1)"),
        AS_OPT_FLAG(0, "only_forward", &o.only_forward,
                    "m_* place the forward ops and the others follow, as balancers always do"),

        AS_OPT_CHOICE(0, "balancer", &o.balancer, as_balancer_names,
                      "even out the peaks; --alg then names the start of w_inc"),
        AS_OPT_FLAG(0, "is_pesto", &o.is_pesto, "balance with Pesto-Clu"),
        AS_OPT_CHOICE(0, "from_scratch_metric", &o.metric, as_initial_metric_names,
                      "what w_tf and w_clu first divide evenly (default: the first)"),
        AS_OPT_INT(0, "balance_limit", &o.balance_limit, 1, 10000,
                   "the most rounds of a balancer (default 7)"),
        AS_OPT_REAL(0, "var_threshold", &o.var_threshold, 0, 1,
                    "peaks this near their mean are balanced (default 0.15)"),
        AS_OPT_TEXT(0, "measure-with", &o.measure_with, "COMMAND",
                    "gets each round's placed record, and answers with its real peaks"),
        AS_OPT_TEXT(0, "pesto_dir", &o.pesto_dir, "DIR", "where Pesto-Clu saves its units as CSV"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_command command = {"as-place", "[OPTION...] [FILE]",
                                       "Place each graph's ops on devices, within their memory.",
                                       options, &operand};
    as_cli_parse(&command, argc, argv);
    o.input = as_cli_input(operand, input);

    struct as_error err;
    int64_t failures = 0;
    bool ok = as_place_stream(&o, stdout, &as_cli_observer, &failures, &err);
    return as_cli_finish(ok, failures, &err);
}
