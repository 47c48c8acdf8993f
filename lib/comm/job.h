/* One rank's line to all the others: messages, waiting against the deadline, and the roll call.
 *
 *     as_job_receive(job, ...);
 *     as_job_send(job, ...);
 *     ok = as_job_deliver(job, err);
 *
 * Once any wait has failed the job is broken: buffers may still be written to whenever MPI is
 * called, so nothing more is sent, and all that is left is to report and to abort. */
#ifndef AS_COMM_JOB_H
#define AS_COMM_JOB_H

#include "comm/seat.h"
#include "comm/wire.h"

/* What a rank is doing. It tags the messages, so ranks in different calls never swap data. */
enum as_collective {
    AS_CALL_OPEN,
    AS_CALL_ATTACH,
    AS_CALL_SPLIT,
    AS_CALL_AGREE,
    AS_CALL_BARRIER,
    AS_CALL_SUM,
    AS_CALL_COLLECT,
    AS_CALL_ANNOUNCE,
    AS_CALL_ALL_REDUCE,
    AS_CALL_REDUCE_SCATTER,
    AS_CALL_ALL_GATHER,
    AS_CALL_ALL_TO_ALL,
    AS_CALL_CLOSE,
    AS_CALL_DEVICE, /* waiting for its own device's earlier work */
    AS_TAG_ANSWER,  /* these two are the roll call's */
    AS_TAG_REPORTED,
};

/* What a rank says in a roll call. */
struct as_record_handler {
    bool is_present, has_failed;
    enum as_collective call;
    double waited_s;
    struct as_error failure;
};

struct as_job {
    const struct as_wire *wire; /* NULL for a lone rank */
    int rank, ranks;
    struct as_seat *seats; /* by rank */
    bool shares_cores;
    double deadline_s;

    enum as_collective call;
    const struct as_error *failure_in_hand; /* one that the call is trying to tell the others of */

    struct as_transfer *transfers;
    size_t ntransfers, capacity;
    bool has_lost_one; /* for want of memory */

    /* For each rank, `slot_bytes` in which collectives stage what they send and receive. */
    char *inbox, *outbox;
    size_t slot_bytes;

    bool is_broken, is_reporter;
    struct as_error failure;
    struct as_record_handler *answers; /* by rank */
};

/* The ranks that take part in a collective. */
struct as_group {
    struct as_job *job;
    int rank, ranks;
    int *members; /* their ranks in the job */
};

/* At most INT_MAX bytes. These only take note, and any failure is the delivery's. */
void as_job_send(struct as_job *job, int to, const void *data, size_t bytes);
void as_job_receive(struct as_job *job, int from, void *data, size_t bytes);
/* Posts all that was noted, and waits for it. */
bool as_job_deliver(struct as_job *job, struct as_error *err);
bool as_job_deliver_patiently(struct as_job *job, struct as_error *err);

/* A zeroed one starts a wait. */
struct as_wait {
    bool is_patient; /* it has no deadline */
    double waited_s, last_poll;
};

/* Goes between two polls of whatever is awaited. It spins at first and sleeps later, and breaks the
 * job when the deadline has passed or another rank calls the roll. */
bool as_job_pause(struct as_job *job, struct as_wait *wait, struct as_error *err);

/* roll.c */

/* Breaks the job, finds out with the others who is to blame and who reports it, and is false.
 * `has_failed` says that *err holds this rank's own reason. */
bool as_job_call_roll(struct as_job *job, double waited_s, bool has_failed, struct as_error *err);

/* Puts a rank in front of the message, with its host if there are several. */
void as_job_blame(const struct as_job *job, int rank, struct as_error *err);

#endif
