#include "comm/launch.h"

#include "comm/comm.h"
#include "core/machine.h"
#include "core/number.h"
#include "core/plugin.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define SLACK_S 20 /* beyond the deadline, for MPI to start or end on a busy host */
#define ABORT_S 10
#define BACKSTOP_S 60

struct launcher {
    const char *variable, *name;
    bool speaks_mpi;
};

/* One launcher may run inside another, so the innermost comes first. */
static const struct launcher *find_launcher(int *ranks)
{
    static const struct launcher launchers[] = {
        {"OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun", true},
        {"PMI_SIZE", "MPICH's mpiexec or its like", true},
        {"WORLD_SIZE", "torchrun or its like", false},
        {"SLURM_STEP_NUM_TASKS", "srun", true},
    };
    *ranks = 1;
    for (size_t i = 0; i < AS_COUNT(launchers); i++) {
        const char *text = getenv(launchers[i].variable);
        struct as_error ignored;
        int64_t count;
        if (text && as_parse_int(text, launchers[i].variable, 1, INT_MAX, &count, &ignored)) {
            *ranks = (int)count;
            return &launchers[i];
        }
    }
    return NULL;
}

int as_comm_world_size(void)
{
    int ranks;
    find_launcher(&ranks);
    return ranks;
}

static const struct as_plugin_kind mpi = {
    "MPI",
    "as_transport",
    AS_TRANSPORT_VERSION,
    .file = "comm-mpi.so",
    .remedy = "several ranks need MPI, so install Open MPI (on Debian, libopenmpi-dev and "
              "openmpi-bin) and build again",
    .falls_back = true,
    .is_global = true, /* since MPI's own components look for its symbols */
};

/* MPI starts, splits and ends in calls that cannot be polled. A thread of its own makes them, so
 * that the caller can stop waiting. All this is static because that thread may never return. */
static struct {
    const struct as_transport *wire;
    pthread_t thread;
    sem_t has_task, is_done;
    atomic_bool is_ok; /* shows ThreadSanitizer the order that it misses in sem_clockwait */
    bool is_busy;
    const struct as_split_args *split; /* the task; NULL is to finish */
    int rank, ranks;
    struct as_error failure;
} keeper;

static void *keep_mpi(void *unused)
{
    keeper.is_ok = keeper.wire->start(&keeper.rank, &keeper.ranks, &keeper.failure);
    for (;;) {
        sem_post(&keeper.is_done);
        while (sem_wait(&keeper.has_task) != 0)
            continue;
        if (!keeper.split)
            break;
        keeper.is_ok = keeper.wire->split(keeper.split, &keeper.failure);
    }
    keeper.wire->finish();
    sem_post(&keeper.is_done);
    return unused;
}

/* The program's signals must reach its own threads, and neither ours nor MPI's. */
static bool start_thread(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    const int cause = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    errno = cause;
    return cause == 0;
}

static bool start_keeper(struct as_error *err)
{
    sem_init(&keeper.has_task, false, 0);
    sem_init(&keeper.is_done, false, 0);
    return start_thread(&keeper.thread, keep_mpi, NULL) ||
           as_fail_errno(err, "cannot start a thread for MPI");
}

static bool await_keeper(double deadline_s, const char *task, struct as_error *err)
{
    const double limit = deadline_s + SLACK_S;
    const struct timespec until = {.tv_sec = (time_t)AS_MIN(as_now() + limit + 1, INT_MAX)};
    keeper.is_busy = true;
    while (sem_clockwait(&keeper.is_done, CLOCK_MONOTONIC, &until) != 0) {
        if (errno != EINTR)
            return as_fail(err, AS_DEVICE,
                           "MPI did not %s within %g s, since some rank has not come so far; "
                           "--timeout raises the deadline",
                           task, limit);
    }
    keeper.is_busy = false;
    if (!keeper.is_ok)
        *err = keeper.failure;
    return keeper.is_ok;
}

const struct as_transport *as_launch_init(double deadline_s, int *rank, struct as_error *err)
{
    int ranks;
    const struct launcher *launcher = find_launcher(&ranks);
    if (!launcher->speaks_mpi) {
        as_error_set(err, AS_USAGE,
                     "%s=%d says that %s started this; use mpirun -np %d instead, or unset it",
                     launcher->variable, ranks, launcher->name, ranks);
        return NULL;
    }
    if (!(keeper.wire = as_plugin_load(&mpi, err)) || !start_keeper(err) ||
        !await_keeper(deadline_s, "start", err))
        return NULL;
    if (keeper.ranks != ranks) {
        as_launch_finalize(deadline_s, err);
        as_error_set(err, AS_USAGE,
                     "%s=%d says that %s started %d ranks, but MPI counts %d; use the mpirun of "
                     "the MPI that autoshard was built with",
                     launcher->variable, ranks, launcher->name, ranks, keeper.ranks);
        return NULL;
    }
    *rank = keeper.rank;
    return keeper.wire;
}

bool as_launch_split(const struct as_split_args *split, double deadline_s, struct as_error *err)
{
    keeper.split = split;
    sem_post(&keeper.has_task);
    const bool ok = await_keeper(deadline_s, "group the ranks", err);
    if (keeper.is_busy)
        as_launch_fatal(err);
    return ok;
}

bool as_launch_finalize(double deadline_s, struct as_error *err)
{
    keeper.split = NULL;
    sem_post(&keeper.has_task);
    if (!await_keeper(deadline_s, "end", err))
        return false;
    pthread_join(keeper.thread, NULL);
    return true;
}

void as_launch_abort(int status)
{
    fflush(NULL);
    signal(SIGALRM, SIG_DFL); /* in case the launcher is what has stalled */
    alarm(ABORT_S);
    if (!keeper.is_busy)
        keeper.wire->abort(status);
    _exit(status);
}

static void say(const struct as_error *err)
{
    dprintf(STDERR_FILENO, "%s: %s\n", program_invocation_short_name, err->message);
}

void as_launch_fatal(const struct as_error *err)
{
    say(err);
    as_launch_abort(1);
}

/* Another thread may be inside MPI, so this one only exits, which ends the job as well. */
static void *stop_late(void *err)
{
    sleep(BACKSTOP_S);
    say(err);
    _exit(1);
}

void as_launch_start_watchdog(const struct as_error *err)
{
    static struct as_error kept;
    pthread_t thread;
    kept = *err;
    start_thread(&thread, stop_late, &kept);
}
