/* The interface to MPI: initialization, non-blocking transfers of bytes, and shutdown.
 *
 * The plug-in comm-mpi.so implements it, so that nothing else is built or linked against MPI. Sends
 * and receives use global ranks, and those with the same tag keep their order. */
#ifndef AS_COMM_TRANSPORT_H
#define AS_COMM_TRANSPORT_H

#include "core/error.h"

#define AS_MAX_SEGMENTS 128

/* One message of an all-to-all: the concatenation of these memory segments. */
struct as_segments {
    int count, bytes[AS_MAX_SEGMENTS];
    const void *data[AS_MAX_SEGMENTS];
};

enum as_transfer_kind {
    AS_TRANSFER_SEND,
    AS_TRANSFER_RECEIVE,
    AS_TRANSFER_BARRIER,
    AS_TRANSFER_BROADCAST,  /* from `peer` */
    AS_TRANSFER_ALL_GATHER, /* into `gathered`, in rank order */
    AS_TRANSFER_ALL_TO_ALL, /* `sent` and `received` are by rank; only one at a time */
};

/* A transfer cannot be cancelled. Do not touch its bytes until `test` reports that it is done. */
struct as_transfer {
    void *data;
    int bytes, peer;
    enum as_transfer_kind kind;
    void *communicator, *gathered;
    const struct as_segments *sent, *received;
    void *request; /* private to the plug-in */
};

/* The ranks of `parent` (the world, if NULL) that pass the same `color` get `count` new
 * communicators, which last until MPI is finalized. */
struct as_split_args {
    void *parent, **communicators;
    int color, count;
};

/* The plug-in exports this table as as_transport. Raise the version with any change here. */
#define AS_TRANSPORT_VERSION 3

struct as_transport {
    int version;

    /* These three block until all ranks call them, and must be called from the same thread. The
     * others may be called from any thread, one at a time. */
    bool (*init)(int *rank, int *ranks, struct as_error *);
    bool (*split)(const struct as_split_args *, struct as_error *);
    void (*finalize)(void);
    /* Has the launcher kill every rank and exit with `status`. */
    void (*abort)(int status);

    /* Starts a transfer. A collective has no tag. */
    bool (*post)(struct as_transfer *, int tag, struct as_error *);
    /* Advances all transfers. Fails if a message is longer than expected. */
    bool (*test)(struct as_transfer *, bool *done, struct as_error *);
    /* Returns the sender of a message with this tag that has no receive posted, or -1. */
    int (*peek)(int tag);
};

#endif
