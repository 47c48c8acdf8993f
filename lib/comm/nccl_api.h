/* The subset of NCCL 2.14's interface that we use, so that the build needs no CUDA Toolkit.
 * tests/comm/nccl_check.cpp checks it against the real nccl.h. */
#ifndef AS_COMM_NCCL_API_H
#define AS_COMM_NCCL_API_H

#include <stddef.h>

#define AS_NCCL_VERSION 21400 /* the first with non-blocking communicators */
#define AS_NCCL_MAGIC 0xcafebeef

enum as_nccl_result {
    AS_NCCL_SUCCESS = 0,
    AS_NCCL_CUDA_ERROR = 1,
    AS_NCCL_SYSTEM_ERROR = 2,
    AS_NCCL_INVALID_ARGUMENT = 4,
    AS_NCCL_INVALID_USAGE = 5,
    AS_NCCL_IN_PROGRESS = 7,
};

enum as_nccl_type { AS_NCCL_INT32 = 2, AS_NCCL_FP16 = 6, AS_NCCL_FP32 = 7, AS_NCCL_BF16 = 9 };
enum as_nccl_op { AS_NCCL_SUM = 0 };

struct as_nccl_id {
    char bytes[128];
};

/* Later versions read as much as `size` says, and give the rest their defaults. */
struct as_nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
    int unset; /* INT_MIN: this padding was later given a meaning */
};

struct as_nccl_comm;

/* X(return type, name without "nccl", parameters). A stream is a cudaStream_t. */
#define AS_NCCL_FUNCTIONS(X)                                                                       \
    X(enum as_nccl_result, GetVersion, int *version)                                               \
    X(const char *, GetErrorString, enum as_nccl_result)                                           \
    X(const char *, GetLastError, struct as_nccl_comm *)                                           \
    X(enum as_nccl_result, GetUniqueId, struct as_nccl_id *)                                       \
    X(enum as_nccl_result, CommInitRankConfig, struct as_nccl_comm **, int ranks,                  \
      struct as_nccl_id, int rank, struct as_nccl_config *)                                        \
    X(enum as_nccl_result, CommGetAsyncError, struct as_nccl_comm *, enum as_nccl_result *state)   \
    X(enum as_nccl_result, CommFinalize, struct as_nccl_comm *)                                    \
    X(enum as_nccl_result, CommDestroy, struct as_nccl_comm *)                                     \
    X(enum as_nccl_result, CommAbort, struct as_nccl_comm *)                                       \
    X(enum as_nccl_result, GroupStart, void)                                                       \
    X(enum as_nccl_result, GroupEnd, void)                                                         \
    X(enum as_nccl_result, AllReduce, const void *from, void *to, size_t count, enum as_nccl_type, \
      enum as_nccl_op, struct as_nccl_comm *, void *stream)                                        \
    X(enum as_nccl_result, ReduceScatter, const void *from, void *to, size_t block,                \
      enum as_nccl_type, enum as_nccl_op, struct as_nccl_comm *, void *stream)                     \
    X(enum as_nccl_result, AllGather, const void *from, void *to, size_t block, enum as_nccl_type, \
      struct as_nccl_comm *, void *stream)                                                         \
    X(enum as_nccl_result, Send, const void *from, size_t count, enum as_nccl_type, int peer,      \
      struct as_nccl_comm *, void *stream)                                                         \
    X(enum as_nccl_result, Recv, void *to, size_t count, enum as_nccl_type, int peer,              \
      struct as_nccl_comm *, void *stream)

#endif
