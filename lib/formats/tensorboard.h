/* Scalars for TensorBoard, as an event file. */
#ifndef AS_FORMATS_TENSORBOARD_H
#define AS_FORMATS_TENSORBOARD_H

#include "core/error.h"

struct as_tensorboard;

/* Starts a new file in `folder`, which is made if need be. TensorBoard will drop whatever older
 * files there say of `first_step` and later ones, so a run that resumes after step N gives N + 1.
 * Its fast loader does so tag by tag instead, from the step of each tag's first new value. */
struct as_tensorboard *as_tensorboard_open(const char *folder, int64_t first_step, struct as_error *err);
void as_tensorboard_close(struct as_tensorboard *board); /* NULL is fine */

struct as_scalar {
    const char *tag;
    double value; /* stored as a float */
};

/* One event, which is in the file when this returns. */
bool as_tensorboard_write(struct as_tensorboard *board, int64_t step, const struct as_scalar *scalars,
                    size_t count, struct as_error *err);

#endif
