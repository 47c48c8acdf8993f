/* The work of as-reduce: benchmarks a configuration on the tensors of a file (reduce.c), and
 * decodes saved messages (reduce_decode.c). */
#ifndef AS_COMPRESS_REDUCE_H
#define AS_COMPRESS_REDUCE_H

#include "comm/comm.h"
#include "core/observer.h"

/* In `input` and `encoded`, {rank} is replaced by the rank. */
struct as_reduce_options {
    const char *config, *input;
    const char *encoded; /* the file for the messages, or NULL */
    const char *out;     /* the decoded tensors go here if it ends in .npy or .safetensors */
    int backend;
    int64_t rounds;
    uint64_t seed;
};

/* Every rank calls this, and rank 0 writes the records to `out`. */
bool as_reduce(const struct as_reduce_options *options, struct as_comm *comm, FILE *out,
               const struct as_observer *observer, struct as_error *err);

/* Restores dense tensors from the file `encoded`, and writes them to the file `result`. */
bool as_reduce_decode(const char *encoded, const char *result, struct as_error *err);

#endif
