/* Loads NCCL at run time and drives a non-blocking communicator. */
#include "comm/nccl.h"

#include "core/machine.h"

#include <dlfcn.h>
#include <string.h>

#define LIBRARY "libnccl.so.2"
#define FINALIZE_S 5 /* after a local failure, the other ranks may never finalize */

#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    AS_NCCL_FUNCTIONS(MEMBER)
    bool is_loaded;
} api;

static bool load(struct as_error *err)
{
    int version = 0;
    if (api.is_loaded)
        return true;
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL); /* never closed: it keeps threads */
    api.GetVersion = library ? dlsym(library, "ncclGetVersion") : NULL;
    if (api.GetVersion && api.GetVersion(&version) == AS_NCCL_SUCCESS && version < AS_NCCL_VERSION)
        return as_fail(err, AS_DEVICE, LIBRARY " has version code %d, and 2.14 or later is needed",
                       version);
#define AND_FIND(result, name, ...) &&(api.name = dlsym(library, "nccl" #name))
    api.is_loaded = library AS_NCCL_FUNCTIONS(AND_FIND);
    return api.is_loaded ||
           as_fail(err, AS_DEVICE, "cannot load NCCL: %s; add its folder to LD_LIBRARY_PATH",
                   dlerror());
}

/* Work that is still in progress has not failed. */
static bool check(enum as_nccl_result result, const char *what, struct as_error *err)
{
    if (result == AS_NCCL_SUCCESS || result == AS_NCCL_IN_PROGRESS)
        return true;
    const char *detail = api.GetLastError(NULL);
    if (strstr(detail, "Duplicate GPU"))
        return as_fail(err, AS_DEVICE,
                       "two ranks are on one GPU, but NCCL needs one for each; start no more ranks "
                       "on a host than it has GPUs (%s)",
                       detail);
    return as_fail(err, AS_DEVICE, "%s failed: %s%s%s", what, api.GetErrorString(result),
                   *detail ? ": " : "", detail);
}

#define CHECK(name, ...) check(api.name(__VA_ARGS__), "nccl" #name, err)

/* NCCL uses the current CUDA device, and polling the backend makes its device current. */
static bool set_device(struct as_backend *backend, struct as_error *err)
{
    bool is_idle;
    return backend->ops->poll(backend, &is_idle, err);
}

/* Work reaches the stream only once the communicator is no longer in progress. */
static bool poll_comm_and_stream(struct as_nccl *nccl, bool *done, struct as_error *err)
{
    enum as_nccl_result state;
    *done = false;
    return CHECK(CommGetAsyncError, nccl->comm, &state) && check(state, "NCCL", err) &&
           (state == AS_NCCL_IN_PROGRESS || nccl->backend->ops->poll(nccl->backend, done, err));
}

/* Waits for the work that was started; `ok` is false if starting it failed. On failure, aborting
 * the communicator frees the stream for the caller. That must follow the hang diagnosis, or the
 * other ranks would take the abort for the cause. */
static bool wait_for_completion(struct as_nccl *nccl, bool ok, struct as_error *err)
{
    struct as_job *job = nccl->group->job;
    struct as_wait wait = {0};
    for (bool done; ok && poll_comm_and_stream(nccl, &done, err);) {
        if (done)
            return true;
        ok = as_job_backoff(job, &wait, err);
    }
    if (!job->is_broken)
        as_job_diagnose(job, wait.waited_s, true, err);
    as_nccl_disconnect(nccl);
    return false;
}

bool as_nccl_prepare(const struct as_process_group *group, struct as_backend *backend,
                     struct as_nccl_id *id, struct as_error *err)
{
    return set_device(backend, err) && load(err) && (group->rank > 0 || CHECK(GetUniqueId, id));
}

bool as_nccl_connect(struct as_nccl *nccl, const struct as_process_group *group,
                     struct as_backend *backend, struct as_nccl_id id, struct as_error *err)
{
    struct as_nccl_config config = {.size = sizeof config,
                                    .magic = AS_NCCL_MAGIC,
                                    .version = AS_NCCL_VERSION,
                                    .blocking = false,
                                    .unset = INT_MIN};
    *nccl = (struct as_nccl){.group = group, .backend = backend};
    const bool ok = set_device(backend, err) &&
                    CHECK(CommInitRankConfig, &nccl->comm, group->ranks, id, group->rank, &config);
    return wait_for_completion(nccl, ok, err);
}

static bool finalize(struct as_nccl_comm *comm)
{
    enum as_nccl_result state = api.CommFinalize(comm);
    for (const double end = as_now() + FINALIZE_S;
         state == AS_NCCL_IN_PROGRESS && as_now() < end;) {
        as_sleep(1e-3);
        if (api.CommGetAsyncError(comm, &state) != AS_NCCL_SUCCESS)
            return false;
    }
    return state == AS_NCCL_SUCCESS;
}

void as_nccl_disconnect(struct as_nccl *nccl)
{
    if (nccl->comm && !nccl->group->job->is_broken && finalize(nccl->comm))
        api.CommDestroy(nccl->comm);
    else if (nccl->comm)
        api.CommAbort(nccl->comm);
    nccl->comm = NULL;
}

static enum as_nccl_type type_of(enum as_dtype dtype)
{
    return dtype == AS_FP32 ? AS_NCCL_FP32 : dtype == AS_FP16 ? AS_NCCL_FP16 : AS_NCCL_BF16;
}

static void *own_block(const struct as_nccl *nccl, const struct as_span *span)
{
    return (char *)span->data +
           (size_t)nccl->group->rank * span->count * as_dtype_bytes(span->dtype);
}

/* The NCCL group is ended even after a failure, since it is thread-local state. */
static bool end_group(struct as_nccl *nccl, bool ok, struct as_error *err)
{
    const enum as_nccl_result result = api.GroupEnd();
    return wait_for_completion(nccl, ok && check(result, "ncclGroupEnd", err), err);
}

bool as_nccl_all_reduce(struct as_nccl *nccl, struct as_span span, struct as_error *err)
{
    const bool ok =
        span.count == 0 || CHECK(AllReduce, span.data, span.data, span.count, type_of(span.dtype),
                                 AS_NCCL_SUM, nccl->comm, nccl->backend->stream);
    return wait_for_completion(nccl, ok, err);
}

bool as_nccl_reduce_scatter(struct as_nccl *nccl, const struct as_span *spans, size_t nspans,
                            struct as_error *err)
{
    bool ok = check(api.GroupStart(), "ncclGroupStart", err);
    for (size_t i = 0; ok && i < nspans; i++) {
        const struct as_span *span = &spans[i];
        ok = span->count == 0 ||
             CHECK(ReduceScatter, span->data, own_block(nccl, span), span->count,
                   type_of(span->dtype), AS_NCCL_SUM, nccl->comm, nccl->backend->stream);
    }
    return end_group(nccl, ok, err);
}

bool as_nccl_all_gather(struct as_nccl *nccl, const struct as_span *spans, size_t nspans,
                        struct as_error *err)
{
    bool ok = check(api.GroupStart(), "ncclGroupStart", err);
    for (size_t i = 0; ok && i < nspans; i++) {
        const struct as_span *span = &spans[i];
        ok = span->count == 0 || CHECK(AllGather, own_block(nccl, span), span->data, span->count,
                                       type_of(span->dtype), nccl->comm, nccl->backend->stream);
    }
    return end_group(nccl, ok, err);
}

/* Empty buffers are posted too, as in PyTorch, so that every rank takes part in every group. */
bool as_nccl_all_to_all(struct as_nccl *nccl, const struct as_peer_buffer *sent,
                        const struct as_peer_buffer *received, struct as_error *err)
{
    void *stream = nccl->backend->stream;
    bool ok = check(api.GroupStart(), "ncclGroupStart", err);
    for (int r = 0; ok && r < nccl->group->ranks; r++) {
        ok = CHECK(Send, sent[r].data, sent[r].words, AS_NCCL_INT32, r, nccl->comm, stream) &&
             CHECK(Recv, received[r].data, received[r].words, AS_NCCL_INT32, r, nccl->comm, stream);
    }
    return end_group(nccl, ok, err);
}
