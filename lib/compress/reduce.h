/* as-reduce: tries a configuration on the tensors of a file, and decodes what it saved. */
#ifndef AS_COMPRESS_REDUCE_H
#define AS_COMPRESS_REDUCE_H

#include "comm/comm.h"
#include "core/observer.h"

/* In `input` and `encoded`, {rank} stands for the rank's number. */
struct as_reduce_options {
    const char *config, *input;
    const char *encoded; /* to write; or NULL */
    const char *out;     /* the same, if it names a file of tensors; else it is the records' */
    int backend;
    int64_t rounds;
    uint64_t seed;
};

/* Every rank calls it, and rank 0 writes the records. */
bool as_reduce(const struct as_reduce_options *options, struct as_comm *comm, FILE *out,
               const struct as_observer *observer, struct as_error *err);

bool as_reduce_decode(const char *encoded, const char *result, struct as_error *err);

#endif
