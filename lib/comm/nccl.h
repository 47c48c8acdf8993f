/* Collectives on GPU memory through NCCL, which is loaded on first use.
 *
 * They run on the backend's stream, and return when it is idle. Any failure after the ranks have
 * begun to connect starts a hang diagnosis and breaks the job. */
#ifndef AS_COMM_NCCL_H
#define AS_COMM_NCCL_H

#include "comm/job.h"
#include "comm/nccl_api.h"

/* An NCCL communicator. When zeroed, it is not connected. */
struct as_nccl {
    struct as_nccl_comm *comm;
    const struct as_process_group *group;
    struct as_backend *backend;
};

/* The local part of setup: loads the library and, on the group's rank 0, creates the unique id. */
bool as_nccl_prepare(const struct as_process_group *group, struct as_backend *backend,
                     struct as_nccl_id *id, struct as_error *err);
bool as_nccl_connect(struct as_nccl *nccl, const struct as_process_group *group,
                     struct as_backend *backend, struct as_nccl_id id, struct as_error *err);
void as_nccl_disconnect(struct as_nccl *nccl); /* always safe, and never waits long */

/* These behave like the as_comm_ functions of the same names. */
bool as_nccl_all_reduce(struct as_nccl *nccl, struct as_span span, struct as_error *err);
bool as_nccl_reduce_scatter(struct as_nccl *nccl, const struct as_span *spans, size_t nspans,
                            struct as_error *err);
bool as_nccl_all_gather(struct as_nccl *nccl, const struct as_span *spans, size_t nspans,
                        struct as_error *err);
bool as_nccl_all_to_all(struct as_nccl *nccl, const struct as_peer_buffer *sent,
                        const struct as_peer_buffer *received, struct as_error *err);

#endif
