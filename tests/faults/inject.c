/* Preloaded by tests/commands/all/faults.bats. It counts the calls by which a program puts files in
 * place, and strikes before the one whose number, from 1, is in a variable:
 *
 *     AS_KILL_AT   the program is killed
 *     AS_STOP_AT   it is stopped, and goes on at SIGCONT
 *     AS_FULL_AT   that call finds the disk full
 *
 * It says so on stderr, so that a test knows when it has run out of calls. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_due(const char *variable, long call)
{
    const char *number = getenv(variable);
    return number && strtol(number, NULL, 10) == call && fputs("struck\n", stderr) >= 0;
}

static bool survives(void)
{
    static long calls;
    calls++;
    if (is_due("AS_KILL_AT", calls))
        raise(SIGKILL);
    if (is_due("AS_STOP_AT", calls))
        raise(SIGSTOP);
    if (!is_due("AS_FULL_AT", calls))
        return true;
    errno = ENOSPC;
    return false;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved
int fsync(int fd)
{
    (void)fd; /* the tests have no use for the wait */
    return survives() ? 0 : -1;
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    return survives() ? (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags) : -1;
}

int unlinkat(int folder, const char *path, int flags)
{
    return survives() ? (int)syscall(SYS_unlinkat, folder, path, flags) : -1;
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    return survives() ? (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, flags) : -1;
}

int rename(const char *from, const char *to)
{
    return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
