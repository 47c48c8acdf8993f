/* Preloaded by tests/commands/all/faults.bats. It counts the calls that commit files, and injects a
 * fault before the call whose number, counted from 1, is in one of these variables:
 *
 *     AS_KILL_AT   the program is killed
 *     AS_STOP_AT   it is stopped, and goes on at SIGCONT
 *     AS_FULL_AT   that call finds the disk full
 *
 * With AS_NO_LINKS, the file system has no symbolic links.
 *
 * It reports the fault on stderr, so that a test knows when it has tried every call. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool should_inject(const char *variable, long call)
{
    const char *number = getenv(variable);
    return number && strtol(number, NULL, 10) == call && fputs("injected\n", stderr) >= 0;
}

static bool call_succeeds(void)
{
    static long calls;
    calls++;
    if (should_inject("AS_KILL_AT", calls))
        raise(SIGKILL);
    if (should_inject("AS_STOP_AT", calls))
        raise(SIGSTOP);
    if (!should_inject("AS_FULL_AT", calls))
        return true;
    errno = ENOSPC;
    return false;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved
int fsync(int fd)
{
    (void)fd; /* the tests need not wait for the disk */
    return call_succeeds() ? 0 : -1;
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    return call_succeeds() ? (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags) : -1;
}

int unlinkat(int folder, const char *path, int flags)
{
    return call_succeeds() ? (int)syscall(SYS_unlinkat, folder, path, flags) : -1;
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    return call_succeeds() ? (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, flags)
                           : -1;
}

int renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    return renameat2(from_folder, from, to_folder, to, 0);
}

int symlinkat(const char *target, int folder, const char *path)
{
    errno = EPERM;
    return !getenv("AS_NO_LINKS") && call_succeeds()
               ? (int)syscall(SYS_symlinkat, target, folder, path)
               : -1;
}

int rename(const char *from, const char *to)
{
    return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
