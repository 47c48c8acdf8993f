/* A rank's station: the device that it works on. What the calls with a job find wrong, they
 * agree on. */
#ifndef AS_COMM_DEVICE_H
#define AS_COMM_DEVICE_H

#include "comm/comm.h"
#include "core/observer.h"
#include "kernels/dense.h"

enum as_backend_choice { AS_BACKEND_AUTO, AS_BACKEND_CPU, AS_BACKEND_CUDA };
extern const char *const as_backend_names[];

#define AS_ON_CPU (-1)

struct as_device_request {
    int gpu;
    bool multiplies; /* so a CPU needs OpenBLAS */
    bool insists;    /* as for as_comm_attach */
};

/* The rank's place among `count` GPUs of its host. If it sees only one, that may be because each
 * rank was given its own, so it takes that; NCCL finds out if not. */
bool as_device_for_rank(const struct as_rank_info *place, int count, int *chosen, struct as_error *err);

/* Opens the device and attaches it to the job. Close it after a failure too. */
bool as_device_open(struct as_dense *dense, struct as_comm *comm, struct as_device_request station,
                     struct as_error *err);
void as_device_close(struct as_dense *dense, struct as_comm *comm);

/* Fails with AS_TOO_LARGE unless every rank can have this much more memory. The ranks of a host
 * draw on the same free memory, so none of them can tell alone. */
bool as_device_check_memory(const struct as_dense *dense, struct as_comm *comm, int64_t device_bytes,
                           int64_t host_bytes, struct as_error *err);

/* Says so if the ranks share cores, which spoils their timings. */
void as_warn_if_cores_shared(const struct as_comm *comm, const struct as_observer *observer);

#endif
