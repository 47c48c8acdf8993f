/* The optimizers that a training graph may use, as far as their memory goes. */
#ifndef AS_GRAPH_IMPORT_UPDATES_H
#define AS_GRAPH_IMPORT_UPDATES_H

#include "core/base.h"

enum as_update {
    AS_UPDATE_ADAM,     /* two moments */
    AS_UPDATE_ADADELTA, /* mean squares of the gradients and of the updates */
    AS_UPDATE_ADAGRAD,  /* a sum of squares */
    AS_UPDATE_FTRL,     /* a sum of squares, and a linear term */
    AS_UPDATE_MOMENTUM, /* a velocity */
    AS_UPDATE_RMSPROP,  /* a mean square and a velocity, as in TensorFlow 1 */
    AS_UPDATE_SGD,
};
extern const char *const as_update_names[];

/* How many values of state it keeps for each weight. */
int64_t as_update_slots(enum as_update update);

#endif
