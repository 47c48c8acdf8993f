/* What every command shares. This is the only place that prints messages and chooses the exit
 * status: 0 for success, 1 if a record or a file failed, and 2 for a usage error.
 *
 *     as_cli_parse(&command, argc, argv);
 *     bool ok = do_the_work(&options, stdout, &as_cli_observer, &failures, &err);
 *     return as_cli_finish(ok, failures, &err);
 */
#ifndef AS_CMD_CLI_H
#define AS_CMD_CLI_H

#include "comm/comm.h"
#include "core/observer.h"
#include "core/options.h"
#include "core/record_file.h"

#include <stdatomic.h>

/* Prints to stderr, with a progress bar only on a terminal. Repeated warnings are dropped. */
extern const struct as_observer as_cli_observer;

/* Parses the options. Exits after --help, --version or a usage error. */
void as_cli_parse(const struct as_command *command, int argc, char **argv);

/* The same for a program with subcommands, each named "PROGRAM SUBCOMMAND", in a list that ends
 * with a NULL name. Returns the index of the one that the first argument names. */
size_t as_cli_parse_subcommand(const char *name, const struct as_command *commands, int argc,
                               char **argv);

/* The path that a stage reads records from: its operand or --input, or else "-". */
const char *as_cli_input(const char *operand, const char *option);

/* Whether standard input is a pipe or a file, rather than a terminal or /dev/null. */
bool as_cli_has_piped_input(void);

/* For a command that also works without input: whether such a pipe or file has any. It waits for
 * the previous stage of a pipeline, and reads nothing. */
bool as_cli_input_has_data(void);

/* From now on SIGINT and SIGTERM only set as_cli_interruption, and as_cli_finish raises the signal
 * again. A second one ends the program at once. */
void as_cli_catch_interrupts(void);
extern atomic_int as_cli_interruption;

/* Opens the communicator, which spans the ranks if mpirun started us. From then on only rank 0
 * prints warnings, and as_cli_finish closes it. A timeout of 0 means the default. */
struct as_comm *as_cli_open_comm(double timeout_s, struct as_error *err);

/* Returns the stream for records: standard output, or the file that --out names, which must not be
 * one of `inputs` (NULL entries are skipped). Only rank 0 opens it. as_cli_finish commits it on
 * success. */
FILE *as_cli_output(const char *path, enum as_record_file_mode mode, const char *const *inputs,
                    size_t ninputs, struct as_error *err);

/* Prints *err unless `ok`, and returns the exit status. */
int as_cli_finish(bool ok, int64_t failures, const struct as_error *err);

#define AS_OPT_INPUT(variable)                                                                     \
    AS_OPT_TEXT('i', "input", variable, "FILE",                                                    \
                "file to read records from (default standard input)")
#define AS_OPT_TIMEOUT(variable)                                                                   \
    AS_OPT_REAL(0, "timeout", variable, 0.1, 1e9,                                                  \
                "seconds that a rank waits for the other ranks (default 120)")

#endif
