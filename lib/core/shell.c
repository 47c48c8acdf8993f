/* Spawns /bin/sh with its stdin in memory and its stdout on a pipe. */
#include "core/shell.h"

#include "core/number.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* The input goes into a memfd, which unlike a pipe can neither fill up nor break. */
static bool write_input(int fd, const struct as_strbuf *input, struct as_error *err)
{
    for (size_t done = 0; done < input->length;) {
        const ssize_t wrote = pwrite(fd, input->data + done, input->length - done, (off_t)done);
        if (wrote < 0 && errno != EINTR)
            return as_fail_errno(err, "cannot store its input");
        done += (size_t)AS_MAX(wrote, 0);
    }
    return true;
}

/* Resets the signals that our commands ignore, which the child would otherwise inherit as
 * ignored. */
static bool spawn(const char *command, int in, int out, pid_t *child, struct as_error *err)
{
    char *const arguments[] = {"sh", "-c", (char *)command, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t restored;
    sigemptyset(&restored);
    sigaddset(&restored, SIGPIPE);
    sigaddset(&restored, SIGXFSZ);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &restored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    int status = posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
    status = status ? status : posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    status =
        status ? status : posix_spawn(child, "/bin/sh", &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = status;
    return !status || as_fail_errno(err, "cannot start /bin/sh");
}

static bool read_output(int fd, size_t max_bytes, struct as_strbuf *output, struct as_error *err)
{
    char block[1 << 16];
    for (size_t total = 0; total <= max_bytes;) {
        const ssize_t got = read(fd, block, sizeof block);
        if (got == 0)
            return as_strbuf_ok(output, err);
        if (got < 0 && errno != EINTR)
            return as_fail_errno(err, "cannot read its output");
        as_strbuf_add(output, block, (size_t)AS_MAX(got, 0));
        total += (size_t)AS_MAX(got, 0);
    }
    return as_fail(err, AS_TOO_LARGE, "it printed more than %s", as_bytes((double)max_bytes).text);
}

static bool wait_for_exit(pid_t child, struct as_error *err)
{
    int status;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR)
            return as_fail_errno(err, "cannot wait for it");
    if (WIFSIGNALED(status))
        return as_fail(err, AS_IO, "it was ended by signal %d (%s)", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == 0 ||
           as_fail(err, AS_IO, "it exited with status %d", WEXITSTATUS(status));
}

static bool run_and_capture(const char *command, int in, size_t max_bytes, struct as_strbuf *output,
                            struct as_error *err)
{
    struct as_error ignored; /* if reading failed, the child may die of the closed pipe */
    int ends[2];
    pid_t child;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return as_fail_errno(err, "cannot make a pipe");
    const bool started = spawn(command, in, ends[1], &child, err);
    close(ends[1]);
    const bool captured = started && read_output(ends[0], max_bytes, output, err);
    close(ends[0]);
    return started && wait_for_exit(child, captured ? err : &ignored) && captured;
}

bool as_shell_run(const char *command, const struct as_strbuf *input, size_t max_bytes,
                  struct as_strbuf *output, struct as_error *err)
{
    const int in = memfd_create("input", MFD_CLOEXEC);
    if (in < 0)
        return as_fail_errno(err, "cannot store its input");
    const bool ok = as_strbuf_ok(input, err) && write_input(in, input, err) &&
                    run_and_capture(command, in, max_bytes, output, err);
    close(in);
    return ok;
}
