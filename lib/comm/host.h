/* Collectives on the host's memory, over MPI's barrier, broadcast, all-gather and all-to-all.
 *
 * Sums are our own: MPI's non-blocking reductions allocate as much again as the message, know no
 * 16-bit floats, and take one array at a time. These stage at most a slot for each rank. */
#ifndef AS_COMM_HOST_H
#define AS_COMM_HOST_H

#include "comm/sum.h"
#include "comm/job.h"

size_t as_host_slot_bytes(int ranks);

/* As their namesakes in comm.h. */
bool as_host_barrier(const struct as_process_group *group, struct as_error *err);
bool as_host_all_gather_bytes(const struct as_process_group *group, const void *mine, void *all, size_t bytes,
                     struct as_error *err);
bool as_host_reduce_scatter(const struct as_process_group *group, const struct as_span *spans,
                            size_t nspans, struct as_error *err);
bool as_host_all_gather(const struct as_process_group *group, const struct as_span *spans, size_t nspans,
                        struct as_error *err);
bool as_host_all_reduce(const struct as_process_group *group, struct as_span span, struct as_error *err);
bool as_host_all_to_all(const struct as_process_group *group, const struct as_peer_buffer *sent,
                        const struct as_peer_buffer *received, struct as_error *err);

/* Every rank's text has its length already. */
bool as_host_all_gather_texts(const struct as_process_group *group, const struct as_strbuf *texts, struct as_error *err);

/* Every rank gets all the terms and adds them itself: the fewest waits, and the most bytes. */
bool as_host_sum(const struct as_process_group *group, void *data, size_t bytes, as_sum_fn *add,
                 struct as_error *err);

/* With `patiently`, the others wait for the root without a deadline. */
bool as_host_broadcast(const struct as_process_group *group, int root, void *data, size_t bytes,
                       bool patiently, struct as_error *err);

#endif
