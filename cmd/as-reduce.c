/* as-reduce: compresses the gradients in a file and reports size, error and time, or decodes
 * saved messages. */
#include "cli.h"
#include "comm/device.h"
#include "compress/arrays.h"
#include "compress/reduce.h"
#include "core/number.h"
#include "core/unused_options.h"

static bool decode(const char *encoded, const char *out, const char *operand, struct as_error *err)
{
    as_warn_unused(
        &as_cli_observer,
        AS_NAMES("grace_config", "encoded", "backend", "rounds", "seed", "timeout", "input"),
        "with --decode");
    if (operand || !out)
        return as_fail(err, AS_USAGE, "usage: as-reduce --decode FILE --out X.npy");
    return as_reduce_decode(encoded, out, err);
}

int main(int argc, char **argv)
{
    struct as_reduce_options o = {0};
    const char *operand = NULL, *input = NULL, *out = NULL, *to_decode = NULL;
    int64_t seed;
    double timeout;
    const struct as_option options[] = {
        AS_OPT_TEXT('c', "grace_config", &o.config, "DICT",
                    "the sparsifier, codecs and communicator, as a Python dictionary or JSON "
                    "(required unless decoding; see as-reduce(1))"),
        AS_OPT_TEXT(0, "encoded", &o.encoded, "FILE",
                    "save the encoded messages to FILE (default: not saved)"),
        AS_OPT_TEXT(
            0, "decode", &to_decode, "FILE",
            "restore the dense tensors from a file that --encoded wrote, and write them to --out"),
        AS_OPT_TEXT('o', "out", &out, "FILE",
                    "write the decoded tensors to FILE if it ends in .npy or .safetensors, and "
                    "otherwise the records (default: records to standard output)"),
        AS_OPT_CHOICE(0, "backend", &o.backend, as_backend_names,
                      "the device for the tensors (default auto, a GPU if there is one)"),
        AS_OPT_INT('r', "rounds", &o.rounds, 1, 100000,
                   "number of timed runs; the fastest is reported (default 5)"),
        AS_OPT_INT(0, "seed", &seed, 0, AS_MAX_EXACT,
                   "random seed for randomk, QSGD and the Bloom policies p1 and p2 (default 0)"),
        AS_OPT_TIMEOUT(&timeout),
        AS_OPT_TEXT(
            'i', "input", &input, "FILE",
            "read the gradients from FILE, in place of the operand (default: standard input)"),
        AS_OPT_END,
    };
    const struct as_command command = {
        .name = "as-reduce",
        .synopsis = "--grace_config DICT [OPTION...] FILE",
        .summary = "Compress the gradients in a .npy or safetensors file, and report size, error "
                   "and time.",
        .options = options,
        .operand = &operand,
    };
    as_options_unset(options);
    as_cli_parse(&command, argc, argv);

    struct as_error err;
    if (to_decode)
        return as_cli_finish(decode(to_decode, out, operand, &err), 0, &err);
    const bool has_input = operand || input || as_cli_has_piped_input();
    if (!o.config || !has_input)
        return as_cli_finish(as_fail(&err, AS_USAGE, "usage: as-reduce %s", command.synopsis), 0,
                             &err);
    o.input = as_cli_input(operand, input);
    o.out = out;
    o.rounds = o.rounds > 0 ? o.rounds : 5;
    o.seed = (uint64_t)AS_MAX(seed, 0);

    struct as_comm *comm = as_cli_open_comm(timeout, &err);
    const char *path = out && as_is_arrays_path(out) ? NULL : out;
    FILE *records = comm ? as_cli_output(path, AS_WRITE_RESULTS, &o.input, 1, &err) : NULL;
    return as_cli_finish(records && as_reduce(&o, comm, records, &as_cli_observer, &err), 0, &err);
}
