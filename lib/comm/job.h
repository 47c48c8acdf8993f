/* One rank's line to all the others: collectives, waiting against the deadline, and the roll call.
 *
 * Once any wait has failed the job is broken. MPI cannot cancel a collective, and may write to its
 * buffers whenever it is called. So the roll call is held before the failed call returns, while
 * they still exist, and after that MPI is called only to abort. */
#ifndef AS_COMM_JOB_H
#define AS_COMM_JOB_H

#include "comm/rank_info.h"
#include "comm/transport.h"

/* What a rank is doing. Each call has a communicator of its own, so ranks in different calls never
 * swap data. */
enum as_collective {
    AS_CALL_OPEN,
    AS_CALL_ATTACH,
    AS_CALL_SPLIT,
    AS_CALL_AGREE,
    AS_CALL_BARRIER,
    AS_CALL_SUM,
    AS_CALL_HOST_ALL_GATHER,
    AS_CALL_BROADCAST,
    AS_CALL_ALL_REDUCE,
    AS_CALL_REDUCE_SCATTER,
    AS_CALL_ALL_GATHER,
    AS_CALL_ALL_TO_ALL,
    AS_CALL_CLOSE,
    AS_CALL_DEVICE, /* waiting for its own device's earlier work */
    AS_TAG_STATUS,  /* these two are the roll call's */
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
    const struct as_transport *wire; /* NULL for a lone rank */
    int rank, ranks;
    struct as_rank_resources *seats; /* by rank */
    bool shares_cores;
    double deadline_s;

    enum as_collective call;
    const struct as_error *failure_in_hand; /* one that the call is trying to tell the others of */

    struct as_segments *sent, *received; /* by rank, for the next all-to-all */

    /* For each rank, `slot_bytes` in which collectives stage what they receive. */
    char *inbox;
    size_t slot_bytes;

    bool is_broken, is_reporter;
    struct as_error failure;
    struct as_record_handler *answers; /* by rank */
};

/* The ranks that take part in a collective. */
struct as_process_group {
    struct as_job *job;
    int rank, ranks;
    int *members;                        /* their ranks in the job */
    void *communicators[AS_CALL_DEVICE]; /* by call */
};

/* Starts one of MPI's collectives and waits for it. A lone rank does nothing. */
bool as_job_run(const struct as_process_group *group, struct as_transfer collective, bool is_patient,
                struct as_error *err);

/* A zeroed one starts a wait. */
struct as_wait {
    bool is_patient; /* it has no deadline */
    double waited_s, last_poll;
};

/* Goes between two polls of whatever is awaited. It spins at first and sleeps later, and breaks the
 * job when the deadline has passed or another rank calls the roll. */
bool as_job_backoff(struct as_job *job, struct as_wait *wait, struct as_error *err);

/* roll.c */

/* Breaks the job, finds out with the others who is to blame and who reports it, and is false.
 * `has_failed` says that *err holds this rank's own reason. */
bool as_job_diagnose(struct as_job *job, double waited_s, bool has_failed, struct as_error *err);

/* Puts a rank in front of the message, with its host if there are several. */
void as_job_prefix_rank(const struct as_job *job, int rank, struct as_error *err);

#endif
