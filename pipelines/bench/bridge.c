/* Exports our embedding kernels as a shared library for bridge.py, so that they run in the same
 * process as FBGEMM's and on the same tensors. Only the benchmarks and the peer tests use it. */
#include "core/alloc.h"
#include "kernels/backend.h"

#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

struct bridge {
    struct as_backend *backend;
    struct as_buffer scratch;
    struct as_bound_bags *bound;
    struct as_error error;
};

enum bridge_op { FLUSH, FORWARD, BACKWARD_UPDATE, WAIT };

EXPORT struct bridge *bridge_new(void);
EXPORT bool bridge_open(struct bridge *b, int threads);
EXPORT int bridge_optimizer(const char *name);
EXPORT bool bridge_bind(struct bridge *b, const struct as_bags *bags);
EXPORT bool bridge_call(struct bridge *b, enum bridge_op op, const struct as_step_config *step);
EXPORT const char *bridge_error(const struct bridge *b);
EXPORT const char *bridge_hardware(const struct bridge *b);
EXPORT void bridge_free(struct bridge *b);

struct bridge *bridge_new(void)
{
    return calloc(1, sizeof(struct bridge));
}

/* With 0 threads, it opens the first GPU. */
bool bridge_open(struct bridge *b, int threads)
{
    b->backend = threads > 0 ? as_cpu_open(threads, NULL, &b->error) : as_cuda_open(0, &b->error);
    return b->backend != NULL;
}

/* The enum as_optimizer of this name, or -1. */
int bridge_optimizer(const char *name)
{
    for (int optimizer = 0; as_kernel_optimizer_names[optimizer]; optimizer++)
        if (strcmp(name, as_kernel_optimizer_names[optimizer]) == 0)
            return optimizer;
    return -1;
}

bool bridge_bind(struct bridge *b, const struct as_bags *bags)
{
    size_t bytes;
    return as_bags_scratch_bytes(b->backend, bags, &bytes, &b->error) &&
           as_buffer_allocate(b->backend, &b->scratch, bytes, &b->error) &&
           (b->bound = as_bags_bind(b->backend, bags, b->scratch.data, &b->error));
}

bool bridge_call(struct bridge *b, enum bridge_op op, const struct as_step_config *step)
{
    switch (op) {
    case FLUSH:
        return b->backend->ops->flush_cache(b->backend, &b->error);
    case FORWARD:
        return as_bags_forward(b->bound, &b->error);
    case BACKWARD_UPDATE:
        return as_bags_backward_update(b->bound, step, &b->error);
    default:
        return as_bags_wait(b->bound, &b->error);
    }
}

const char *bridge_error(const struct bridge *b)
{
    return b->error.message;
}

const char *bridge_hardware(const struct bridge *b)
{
    return b->backend->hardware;
}

void bridge_free(struct bridge *b)
{
    as_bags_unbind(b->bound);
    as_buffer_free(b->backend, &b->scratch);
    as_backend_close(b->backend);
    free(b);
}
