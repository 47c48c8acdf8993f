/* Chooses and opens a rank's device. The functions that take a communicator and can fail are
 * collective, and all ranks agree on their failures. */
#ifndef AS_COMM_DEVICE_H
#define AS_COMM_DEVICE_H

#include "comm/comm.h"
#include "core/observer.h"
#include "kernels/dense.h"

enum as_backend_choice { AS_BACKEND_AUTO, AS_BACKEND_CPU, AS_BACKEND_CUDA };
extern const char *const as_backend_names[];

#define AS_ON_CPU (-1)

struct as_device_request {
    int gpu;         /* or AS_ON_CPU */
    bool needs_blas; /* it runs GEMMs, so a CPU needs OpenBLAS */
    bool force_nccl; /* as for as_comm_attach */
};

/* Chooses one of the host's `count` GPUs by local rank. A rank that sees only one GPU takes it,
 * since each rank may have been given its own; NCCL fails later if not. */
bool as_device_for_rank(const struct as_rank_info *rank_info, int count, int *chosen,
                        struct as_error *err);

/* Opens the device and attaches it to the communicator. Close it even after a failure. */
bool as_device_open(struct as_dense *dense, struct as_comm *comm, struct as_device_request request,
                    struct as_error *err);
void as_device_close(struct as_dense *dense, struct as_comm *comm);

/* Fails with AS_TOO_LARGE unless every rank can allocate this much more memory. The ranks of a host
 * share its free memory, so their needs are summed. */
bool as_device_check_memory(const struct as_dense *dense, struct as_comm *comm,
                            int64_t device_bytes, int64_t host_bytes, struct as_error *err);

/* Warns if the ranks share cores, which makes their timings unreliable. */
void as_warn_if_cores_shared(const struct as_comm *comm, const struct as_observer *observer);

#endif
