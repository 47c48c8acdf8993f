/* All that we ask of MPI: to start, to pass bytes between two ranks without waiting, and to end.
 *
 * The plug-in comm-mpi.so provides it, so that nothing else is built or linked against MPI. Ranks
 * are those of the whole job. Between two ranks, messages with one tag keep their order. */
#ifndef AS_COMM_WIRE_H
#define AS_COMM_WIRE_H

#include "core/error.h"

/* A message on its way. Its bytes must be left alone until `test` says that it is done. */
struct as_transfer {
    void *data;
    int bytes, peer;
    bool is_incoming;
    void *request; /* the plug-in's own */
};

/* The plug-in exports one of these, named as_wire. Raise the version with any change here. */
#define AS_WIRE_VERSION 2

struct as_wire {
    int version;

    /* Both wait for all ranks, without limit, and must be called by the same thread. Any one
     * thread at a time may call the rest. */
    bool (*start)(int *rank, int *ranks, struct as_error *);
    void (*finish)(void);
    /* Has the launcher kill every rank and exit with `status`. */
    void (*abort)(int status);

    /* Sends or receives, as the transfer says. */
    bool (*post)(struct as_transfer *, int tag, struct as_error *);
    /* Moves all transfers along. Fails if a message is not of the size that was expected. */
    bool (*test)(struct as_transfer *, bool *done, struct as_error *);
    /* The sender of a message with this tag that nothing is posted for, or -1. */
    int (*peek)(int tag);
};

#endif
