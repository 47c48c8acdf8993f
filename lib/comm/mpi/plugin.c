/* The MPI plug-in, which implements transport.h. It is the only file that mpicc builds. */
#include "comm/transport.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(void *), "a transfer has room for a request");
_Static_assert(sizeof(MPI_Comm) <= sizeof(void *), "and for a communicator");

/* The arguments of the last all-to-all, which MPI reads until it completes. `types` and `counts`
 * describe the `ranks` outgoing messages, followed by the incoming ones. */
static struct {
    MPI_Datatype *types;
    int *counts, *zeros, ranks;
} last;

static bool check(int status, const char *call, struct as_error *err)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (status == MPI_SUCCESS)
        return true;
    MPI_Error_string(status, text, &length);
    return as_fail(err, AS_DEVICE, "%s failed: %s", call, text);
}

#define CHECK(function, ...) check(function(__VA_ARGS__), #function, err)

/* These exist only under LeakSanitizer. Open MPI leaks in init and finalize, from components that
 * it unloads before exit. So detection is off during init, and the check runs before finalize. */
__attribute__((weak)) void __lsan_disable(void);
__attribute__((weak)) void __lsan_do_leak_check(void);

static bool init(int *rank, int *ranks, struct as_error *err)
{
    int provided;
    if (__lsan_disable)
        __lsan_disable();
    if (!CHECK(MPI_Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &provided))
        return false;
    if (provided < MPI_THREAD_SERIALIZED)
        return as_fail(err, AS_DEVICE, "this MPI was built without support for threads");
    if (!CHECK(MPI_Comm_set_errhandler, MPI_COMM_WORLD, MPI_ERRORS_RETURN) ||
        !CHECK(MPI_Comm_rank, MPI_COMM_WORLD, rank) || !CHECK(MPI_Comm_size, MPI_COMM_WORLD, ranks))
        return false;
    last.types = calloc(2 * (size_t)*ranks, sizeof(MPI_Datatype));
    last.counts = calloc(2 * (size_t)*ranks, sizeof(int));
    last.zeros = calloc((size_t)*ranks, sizeof(int));
    return (last.types && last.counts && last.zeros) || as_fail_errno(err, "cannot start MPI");
}

static bool split(const struct as_split_args *s, struct as_error *err)
{
    MPI_Comm parent = s->parent ? *(const MPI_Comm *)&s->parent : MPI_COMM_WORLD;
    bool ok = true;
    for (int i = 0; ok && i < s->count; i++)
        ok = CHECK(MPI_Comm_split, parent, s->color, 0, (MPI_Comm *)&s->communicators[i]);
    return ok;
}

static void finalize(void)
{
    if (__lsan_do_leak_check)
        __lsan_do_leak_check();
    MPI_Finalize();
}

/* Silences Open MPI's abort banner, which would blame this rank even if it only reports another's
 * failure. MPI_T cannot change that setting, and setting it at startup would hide MPI_Init's
 * errors. */
static void abort_job(int status)
{
    bool *is_quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet");
    if (is_quiet)
        *is_quiet = true;
    MPI_Abort(MPI_COMM_WORLD, status);
}

/* Describes a message as a datatype, which can reach any address, whereas MPI's displacements are
 * ints. Offsets are relative to `list`, because Open MPI takes MPI_BOTTOM on both sides to mean "in
 * place". */
static bool make_datatype(const struct as_segments *list, int rank, int at, struct as_error *err)
{
    const struct as_segments *message = &list[rank];
    MPI_Aint offsets[AS_MAX_SEGMENTS];
    for (int i = 0; i < message->count; i++)
        offsets[i] = (intptr_t)message->data[i] - (intptr_t)list;
    last.types[at] = MPI_BYTE;
    last.counts[at] = message->count > 0;
    return message->count == 0 || (CHECK(MPI_Type_create_hindexed, message->count, message->bytes,
                                         offsets, MPI_BYTE, &last.types[at]) &&
                                   CHECK(MPI_Type_commit, &last.types[at]));
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know that MPI_Test ends a request
 */
static bool post_all_to_all(const struct as_transfer *t, MPI_Comm comm, MPI_Request *request,
                            struct as_error *err)
{
    for (int i = 0; i < 2 * last.ranks; i++) {
        if (last.counts[i] > 0)
            MPI_Type_free(&last.types[i]);
    }
    bool ok = CHECK(MPI_Comm_size, comm, &last.ranks);
    for (int r = 0; ok && r < last.ranks; r++)
        ok =
            make_datatype(t->sent, r, r, err) && make_datatype(t->received, r, last.ranks + r, err);
    return ok &&
           CHECK(MPI_Ialltoallw, t->sent, last.counts, last.zeros, last.types, (void *)t->received,
                 last.counts + last.ranks, last.zeros, last.types + last.ranks, comm, request);
}

static bool post(struct as_transfer *t, int tag, struct as_error *err)
{
    MPI_Request *request = (MPI_Request *)&t->request;
    MPI_Comm comm = *(MPI_Comm *)&t->communicator;
    switch (t->kind) {
    case AS_TRANSFER_SEND:
        return CHECK(MPI_Isend, t->data, t->bytes, MPI_BYTE, t->peer, tag, MPI_COMM_WORLD, request);
    case AS_TRANSFER_RECEIVE:
        return CHECK(MPI_Irecv, t->data, t->bytes, MPI_BYTE, t->peer, tag, MPI_COMM_WORLD, request);
    case AS_TRANSFER_BARRIER:
        return CHECK(MPI_Ibarrier, comm, request);
    case AS_TRANSFER_BROADCAST:
        return CHECK(MPI_Ibcast, t->data, t->bytes, MPI_BYTE, t->peer, comm, request);
    case AS_TRANSFER_ALL_GATHER:
        return CHECK(MPI_Iallgather, t->data, t->bytes, MPI_BYTE, t->gathered, t->bytes, MPI_BYTE,
                     comm, request);
    case AS_TRANSFER_ALL_TO_ALL:
        break;
    }
    return post_all_to_all(t, comm, request, err);
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static bool test(struct as_transfer *t, bool *done, struct as_error *err)
{
    int flag = 0;
    const int status = MPI_Test((MPI_Request *)&t->request, &flag, MPI_STATUS_IGNORE);
    *done = flag;
    return status == MPI_ERR_TRUNCATE
               ? as_fail(err, AS_DEVICE, "another rank sent more bytes than were expected")
               : check(status, "MPI_Test", err);
}

static int peek(int tag)
{
    MPI_Status status;
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, &status);
    return found ? status.MPI_SOURCE : -1;
}

__attribute__((visibility("default")))
const struct as_transport as_transport = {.version = AS_TRANSPORT_VERSION,
                                          .init = init,
                                          .split = split,
                                          .finalize = finalize,
                                          .abort = abort_job,
                                          .post = post,
                                          .test = test,
                                          .peek = peek};
