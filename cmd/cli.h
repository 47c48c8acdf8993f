/* The one place that prints messages and chooses exit statuses: 0 if all is well, 1 if some record
 * or file failed, and 2 for wrong usage. */
#ifndef AS_CMD_CLI_H
#define AS_CMD_CLI_H

#include "comm/comm.h"
#include "core/observer.h"
#include "core/options.h"
#include "core/record_file.h"

#include <stdatomic.h>

/* Prints to stderr, with a progress bar only on a terminal. A notice is given once. */
extern const struct as_observer as_cli_observer;

/* Returns only if there is work to do. */
void as_cli_parse(const struct as_command *command, int argc, char **argv);

/* The same for a program with several commands, each named "PROGRAM VERB", in a list that ends with
 * a NULL name. Returns the one that the first argument chose. */
size_t as_cli_parse_subcommand(const char *name, const struct as_command *commands, int argc,
                         char **argv);

/* For a stage that reads records: its operand or --input, or else standard input. */
const char *as_cli_input(const char *operand, const char *option);

/* Whether standard input is a pipe or a file, and not a terminal or nothing. */
bool as_cli_has_piped_input(void);

/* From now on Ctrl-C and SIGTERM only raise the flag, and as_cli_finish ends the program by that
 * signal. A second one ends it at once. */
void as_cli_catch_interrupts(void);
extern atomic_int as_cli_interruption;

/* Joins the job that mpirun started, if it did. From then on only rank 0 gives notices, and
 * as_cli_finish leaves the job. A deadline of 0 is the default. */
struct as_comm *as_cli_open_comm(double deadline_s, struct as_error *err);

/* Where records go: standard output, or the file that --out names, which may not be one of the
 * inputs; those may be NULL. Only rank 0 opens it. as_cli_finish commits it, if `ok`. */
FILE *as_cli_output(const char *path, enum as_record_file_mode mode, const char *const *inputs,
                    size_t ninputs, struct as_error *err);

/* The exit status. Reports *err unless `ok`. */
int as_cli_finish(bool ok, int64_t failures, const struct as_error *err);

#define AS_OPT_INPUT(variable)                                                                     \
    AS_OPT_TEXT('i', "input", variable, "FILE", "read records from here, not standard input")
#define AS_OPT_TIMEOUT(variable)                                                                   \
    AS_OPT_REAL(0, "timeout", variable, 0.1, 1e9,                                                  \
                "seconds that a rank waits for the others (default 120)")

#endif
