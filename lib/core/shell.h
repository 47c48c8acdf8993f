/* Runs a shell command and captures its output. */
#ifndef AS_CORE_SHELL_H
#define AS_CORE_SHELL_H

#include "core/strbuf.h"

/* Runs `command` under /bin/sh with `input` on its stdin, which it need not read, and appends its
 * stdout to `output`. It inherits our stderr. Fails unless it exits with status 0 and prints at
 * most `max_bytes`. Messages call the command "it", so the caller should prefix its name. */
bool as_shell_run(const char *command, const struct as_strbuf *input, size_t max_bytes,
                  struct as_strbuf *output, struct as_error *err);

#endif
