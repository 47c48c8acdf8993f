/* All that we ask of MPI: to start, to move bytes without waiting, and to end.
 *
 * The plug-in comm-mpi.so provides it, so that nothing else is built or linked against MPI. Sends
 * and receives name the ranks of the whole job, and keep their order if they have one tag. */
#ifndef AS_COMM_TRANSPORT_H
#define AS_COMM_TRANSPORT_H

#include "core/error.h"

#define AS_MAX_SEGMENTS 128

/* One message of an all-to-all: these pieces of memory, one after another. */
struct as_segments {
    int count, bytes[AS_MAX_SEGMENTS];
    const void *data[AS_MAX_SEGMENTS];
};

enum as_transfer_kind {
    AS_TRANSFER_SEND,
    AS_TRANSFER_RECEIVE,
    AS_TRANSFER_BARRIER,
    AS_TRANSFER_BROADCAST,  /* from `peer` */
    AS_TRANSFER_ALL_GATHER, /* into `gathered`, in the order of the ranks */
    AS_TRANSFER_ALL_TO_ALL, /* of `sent` and `received`, which are by rank; only one at a time */
};

/* It cannot be cancelled, and its bytes must be left alone until `test` says that it is done. */
struct as_transfer {
    void *data;
    int bytes, peer;
    enum as_transfer_kind kind;
    void *communicator, *gathered;
    const struct as_segments *sent, *received;
    void *request; /* the plug-in's own */
};

/* The ranks of `parent`, or of the job if that is NULL, that give the same `color` get `count`
 * communicators. These last until MPI ends. */
struct as_split_args {
    void *parent, **communicators;
    int color, count;
};

/* The plug-in exports one of these, named as_transport. Raise the version with any change here. */
#define AS_TRANSPORT_VERSION 3

struct as_transport {
    int version;

    /* These three wait for all ranks, without limit, and must be called by the same thread. Any
     * one thread at a time may call the rest. */
    bool (*start)(int *rank, int *ranks, struct as_error *);
    bool (*split)(const struct as_split_args *, struct as_error *);
    void (*finish)(void);
    /* Has the launcher kill every rank and exit with `status`. */
    void (*abort)(int status);

    /* Starts a transfer. A collective has no tag. */
    bool (*post)(struct as_transfer *, int tag, struct as_error *);
    /* Moves all transfers along. Fails if a message is longer than was expected. */
    bool (*test)(struct as_transfer *, bool *done, struct as_error *);
    /* The sender of a message with this tag that nothing is posted for, or -1. */
    int (*peek)(int tag);
};

#endif
