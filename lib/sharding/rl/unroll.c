/* Allocates and frees unrolls. */
#include "sharding/rl/unroll.h"

#include <stdlib.h>

struct as_unroll *as_unrolls_create(size_t count, int length, int ndevices, struct as_error *err)
{
    const int64_t nlogits = (int64_t)length * ndevices;
    struct as_unroll *unrolls;
    if (!AS_NEW(unrolls, count, err))
        return NULL;
    for (struct as_unroll *u = unrolls; u < unrolls + count; u++) {
        *u = (struct as_unroll){.length = length, .ndevices = ndevices};
        if (!AS_NEW(u->inputs, nlogits * AS_DEVICE_INPUTS, err) ||
            !AS_NEW(u->logits, nlogits, err)) {
            as_unrolls_free(unrolls, count);
            return NULL;
        }
    }
    return unrolls;
}

void as_unrolls_free(struct as_unroll *unrolls, size_t count)
{
    for (size_t i = 0; unrolls && i < count; i++) {
        free(unrolls[i].actions);
        free(unrolls[i].inputs);
        free(unrolls[i].logits);
        as_replay_buffer_free(&unrolls[i].loads);
    }
    free(unrolls);
}
