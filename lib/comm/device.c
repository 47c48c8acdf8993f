/* Opens the same kind of device on every rank, and checks that there is enough memory. */
#include "comm/device.h"

#include "core/machine.h"
#include "core/number.h"

#include <stdlib.h>

const char *const as_backend_names[] = {"auto", "cpu", "cuda", NULL};

bool as_device_for_rank(const struct as_rank_info *rank_info, int count, int *chosen,
                        struct as_error *err)
{
    *chosen = count == 1 ? 0 : rank_info->local_rank;
    return count == 1 || rank_info->local_ranks <= count ||
           as_fail(err, AS_DEVICE, "a host has %d ranks but %d GPUs; start one rank for each GPU",
                   rank_info->local_ranks, count);
}

bool as_device_open(struct as_dense *dense, struct as_comm *comm, struct as_device_request request,
                    struct as_error *err)
{
    const int ranks = as_comm_rank_info(comm)->ranks;
    double on_gpus = request.gpu != AS_ON_CPU;
    if (!as_comm_sum(comm, &on_gpus, 1, err))
        return false;
    const bool ok =
        on_gpus > 0 && on_gpus < ranks
            ? as_fail(err, AS_DEVICE,
                      "only %.0f of %d ranks have a GPU; use --backend cpu to run without GPUs",
                      on_gpus, ranks)
        : on_gpus > 0        ? as_dense_open_cuda(dense, request.gpu, err)
        : request.needs_blas ? as_dense_open_cpu(dense, err)
                             : as_dense_open_naive(dense, err);
    return as_comm_agree(comm, ok, err) &&
           as_comm_attach(comm, dense->backend, request.force_nccl, err);
}

void as_device_close(struct as_dense *dense, struct as_comm *comm)
{
    if (comm)
        as_comm_detach(comm);
    as_dense_close(dense);
}

static bool check_fits(int64_t needed, int64_t available, const char *who, const char *what,
                       struct as_error *err)
{
    return needed <= available ||
           as_fail(err, AS_TOO_LARGE, "%s %s of %s, but only %s is free", who,
                   as_bytes((double)needed).text, what, as_bytes((double)available).text);
}

bool as_device_check_memory(const struct as_dense *dense, struct as_comm *comm,
                            int64_t device_bytes, int64_t host_bytes, struct as_error *err)
{
    const struct as_rank_info *rank_info = as_comm_rank_info(comm);
    struct as_backend *backend = dense->backend;
    const bool on_host = as_backend_is_host(backend);
    double *by_host;
    int64_t on_device = 0;
    if (!AS_NEW(by_host, rank_info->hosts, err))
        return false;
    by_host[rank_info->host] = (double)(host_bytes + (on_host ? device_bytes : 0));
    bool ok = as_comm_sum(comm, by_host, (size_t)rank_info->hosts, err);
    const int64_t host_total = (int64_t)by_host[rank_info->host];
    free(by_host);
    if (!ok)
        return false;
    ok = check_fits(host_total, as_machine_free_bytes(),
                    rank_info->local_ranks > 1 ? "the ranks of a host need" : "this needs",
                    "memory", err) &&
         (on_host || (backend->ops->free_bytes(backend, &on_device, err) &&
                      check_fits(device_bytes, on_device, "this needs", "GPU memory", err)));
    return as_comm_agree(comm, ok, err);
}

void as_warn_if_cores_shared(const struct as_comm *comm, const struct as_observer *observer)
{
    if (as_comm_rank_info(comm)->shares_cores)
        as_warn(observer, "the ranks share cores, so the timings are unreliable");
}
