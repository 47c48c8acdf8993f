/* Writes scalars to a TensorBoard event file. */
#ifndef AS_FORMATS_TENSORBOARD_H
#define AS_FORMATS_TENSORBOARD_H

#include "core/error.h"

struct as_tensorboard;

/* Starts a new file in `folder`, which is created if needed. `first_step` is PyTorch's purge_step:
 * TensorBoard drops the events of older files from that step on, so a run that resumes after step N
 * passes N + 1. Its fast loader instead purges each tag from the step of that tag's first new
 * value. */
struct as_tensorboard *as_tensorboard_open(const char *folder, int64_t first_step,
                                           struct as_error *err);
void as_tensorboard_close(struct as_tensorboard *writer); /* NULL is fine */

struct as_scalar {
    const char *tag;
    double value; /* stored as a float */
};

/* Writes one event, which is in the file when this returns. */
bool as_tensorboard_write(struct as_tensorboard *writer, int64_t step,
                          const struct as_scalar *scalars, size_t count, struct as_error *err);

#endif
