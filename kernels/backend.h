/* One interface to every kind of device: a table of functions and the context that they share.
 *
 * The CPU backend is linked in. The CUDA one is a plug-in, loaded only when asked for, so one build
 * runs on a laptop and on a GPU node. A backend serves one thread at a time, and runs what it is
 * given in order. Embedding bags are used through kernels/embedding_bags.h. */
#ifndef AS_KERNELS_BACKEND_H
#define AS_KERNELS_BACKEND_H

#include "kernels/embedding_bags.h"

#define AS_ALIGNMENT 256 /* of every buffer */

struct as_buffer {
    void *data; /* in the backend's memory */
    size_t bytes;
};

/* Values spread evenly over [low, high], which depend only on the seed and their position. */
struct as_fill {
    enum as_dtype dtype;
    float low, high;
    uint32_t seed;
};

/* A step's settings in the form that the kernels use. */
struct as_hparams {
    float learning_rate, epsilon, beta1, beta2;
    float unbias1, unbias2; /* 1 / (1 - beta^t) */
};

/* Each backend's own state for a bound call starts with this. */
struct as_bound_bags {
    struct as_backend *backend;
    struct as_bags bags;
};

struct as_backend_ops {
    void (*close)(struct as_backend *);

    bool (*free_bytes)(struct as_backend *, int64_t *bytes, struct as_error *);
    /* Allocates a zeroed struct's buffer, changes its size, or with 0 bytes frees it. The first
     * *kept bytes survive, which may be none. After a failure the buffer is empty. */
    bool (*resize)(struct as_backend *, struct as_buffer *, size_t bytes, size_t *kept,
                   struct as_error *);
    /* Both return when the host's side is done with. */
    bool (*upload)(struct as_backend *, void *to, const void *from, size_t bytes,
                   struct as_error *);
    bool (*download)(struct as_backend *, void *to, const void *from, size_t bytes,
                     struct as_error *);
    bool (*copy)(struct as_backend *, void *to, const void *from, size_t bytes, struct as_error *);
    bool (*fill)(struct as_backend *, void *to, size_t count, const struct as_fill *,
                 struct as_error *);

    /* Says, without waiting, whether all the work given so far is done. */
    bool (*poll)(struct as_backend *, bool *done, struct as_error *);

    /* Evicts everything from the caches that the kernels read through. */
    bool (*flush_cache)(struct as_backend *, struct as_error *);
    bool (*start_timer)(struct as_backend *, struct as_error *);
    /* Waits for the work given since the start, and says how long the device took over it. */
    bool (*stop_timer)(struct as_backend *, double *ms, struct as_error *);

    /* Called by kernels/embedding_bags.c, with shapes that it has checked. */
    bool (*scratch_bytes)(struct as_backend *, const struct as_bags *, size_t *bytes,
                          struct as_error *);
    struct as_bound_bags *(*bind)(struct as_backend *, const struct as_bags *, void *scratch,
                             struct as_error *);
    void (*unbind)(struct as_bound_bags *);
    bool (*forward)(struct as_bound_bags *, struct as_error *);
    /* Fused with the update when there are rates; else it fills the tables' gradients. */
    bool (*backward)(struct as_bound_bags *, const struct as_hparams *, struct as_error *);
    bool (*update)(struct as_bound_bags *, const struct as_hparams *, struct as_error *);
    /* Says whether a kernel has met bad input since the last wait. */
    bool (*wait)(struct as_bound_bags *, bool *faulted, struct as_error *);
};

struct as_backend {
    const struct as_backend_ops *ops;
    const char *name;   /* cpu or cuda */
    char kernels[32];   /* the instruction set in use: avx2, sm_90 */
    char hardware[256]; /* the processor's or the card's own name */
    int threads;        /* 0 on a GPU */
    bool is_emulated;   /* its results are right, but its timings are no measurements */
    void *stream;       /* the cudaStream_t that a GPU's work is queued on */
};

/* Whether its buffers are ordinary memory, which needs no upload. */
static inline bool as_backend_is_host(const struct as_backend *backend)
{
    return backend->threads > 0;
}

/* `isa` is avx512, avx2 or portable; NULL takes $AS_CPU_ISA, or else the best that this CPU has. */
struct as_backend *as_cpu_open(int threads, const char *isa, struct as_error *err);
/* The one that NULL takes. */
const char *as_cpu_isa_name(struct as_error *err);

/* How many GPUs can be used. With none, *why says what is missing. */
int as_cuda_count(struct as_error *why);
struct as_backend *as_cuda_open(int device, struct as_error *err);

void as_backend_close(struct as_backend *backend); /* NULL is fine */

/* Short forms of `resize`, for buffers whose contents need not survive. */
bool as_buffer_allocate(struct as_backend *backend, struct as_buffer *buffer, size_t bytes,
                        struct as_error *err);
void as_buffer_free(struct as_backend *backend, struct as_buffer *buffer);

/* Cuts aligned pieces from a buffer. With `base` NULL it only adds up their sizes, so one function
 * can both size a layout and make it. */
struct as_carver {
    char *base;
    size_t used;
};

static inline void *as_carve(struct as_carver *carver, size_t count, size_t size)
{
    void *piece = carver->base ? carver->base + carver->used : NULL;
    carver->used += AS_ROUND_UP(count * size, AS_ALIGNMENT);
    return piece;
}

/* A plug-in exports one of these, named as_plugin. Raise the version with any change to this
 * header, to bags.h or to dense.h. */
#define AS_PLUGIN_VERSION 3

struct as_dense;

struct as_plugin {
    int version;
    int (*count)(struct as_error *why);
    struct as_backend *(*open)(int device, struct as_error *err);
    /* Completes a table that has only its backend. */
    bool (*open_dense)(struct as_dense *dense, struct as_error *err);
};

#endif
