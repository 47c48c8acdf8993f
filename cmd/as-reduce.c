#include "cli.h"
#include "core/number.h"
#include "comm/station.h"
#include "compress/arrays.h"
#include "compress/reduce.h"

static bool decode(const char *encoded, const char *out, const struct as_option *options,
                   const char *operand, struct as_error *err)
{
    static const char *const idle[] = {"grace_config", "encoded", "backend", "rounds",
                                       "seed",         "timeout", "input"};
    for (size_t i = 0; i < AS_COUNT(idle); i++)
        if (as_options_given(options, idle[i]))
            return as_fail(err, AS_USAGE, "--%s does not go with --decode, whose file says all",
                           idle[i]);
    if (operand || !out)
        return as_fail(err, AS_USAGE, "usage: as-reduce --decode FILE --out X.npy");
    return as_reduce_decode(encoded, out, err);
}

int main(int argc, char **argv)
{
    struct as_reduce_options o = {0};
    const char *operand = NULL, *input = NULL, *out = NULL, *decoded = NULL;
    int64_t seed;
    double timeout;
    const struct as_option options[] = {
        AS_OPT_TEXT('c', "grace_config", &o.config, "DICT",
                    "how to cut down, code and exchange: a Python dictionary, or JSON"),
        AS_OPT_TEXT(0, "encoded", &o.encoded, "FILE", "save the messages"),
        AS_OPT_TEXT(0, "decode", &decoded, "FILE",
                    "instead, restore the dense tensors from such a file"),
        AS_OPT_TEXT(
            'o', "out", &out, "FILE",
            "a .npy or .safetensors for the decoded tensors; any other name gets the records"),
        AS_OPT_CHOICE(0, "backend", &o.backend, as_backend_names, "where the tensors lie"),
        AS_OPT_INT('r', "rounds", &o.rounds, 1, 100000,
                   "timed runs, of which the fastest counts (default 5)"),
        AS_OPT_INT(0, "seed", &seed, 0, AS_MAX_EXACT, "for all that is drawn (default 0)"),
        AS_OPT_TIMEOUT(&timeout),
        AS_OPT_TEXT('i', "input", &input, "FILE", "another way to name the tensors' file"),
        AS_OPT_END,
    };
    const struct as_command command = {
        "as-reduce", "--grace_config DICT [OPTION...] FILE",
        "Compress the gradients in a .npy or safetensors file, and say what that costs and saves.",
        options, &operand};
    as_options_unset(options);
    as_cli_parse(&command, argc, argv);

    struct as_error err;
    if (decoded)
        return as_cli_finish(decode(decoded, out, options, operand, &err), 0, &err);
    if (!o.config || (!operand && !input && !as_cli_has_piped_input()))
        return as_cli_finish(as_fail(&err, AS_USAGE, "usage: as-reduce %s", command.synopsis), 0,
                             &err);
    o.input = as_cli_input(operand, input);
    o.out = out;
    o.rounds = o.rounds > 0 ? o.rounds : 5;
    o.seed = (uint64_t)AS_MAX(seed, 0);

    struct as_comm *comm = as_cli_join(timeout, &err);
    const char *path = out && as_is_arrays_path(out) ? NULL : out;
    FILE *records = comm ? as_cli_output(path, AS_OUTLET_WHOLE, &o.input, 1, &err) : NULL;
    return as_cli_finish(records && as_reduce(&o, comm, records, &as_cli_observer, &err), 0, &err);
}
