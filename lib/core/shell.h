/* Asking a shell command a question. */
#ifndef AS_CORE_SHELL_H
#define AS_CORE_SHELL_H

#include "core/strbuf.h"

/* Runs `command` under /bin/sh with `input`, which it need not read, and appends what it prints to
 * `output`. Its standard error is ours. Fails unless it exits with status 0 and prints at most
 * `most` bytes. Messages call it "it": the caller puts its name in front. */
bool as_shell_run(const char *command, const struct as_strbuf *input, size_t most,
                    struct as_strbuf *output, struct as_error *err);

#endif
