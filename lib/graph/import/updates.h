/* The optimizers that a training graph may use, as far as their memory goes. */
#ifndef AS_GRAPH_IMPORT_UPDATES_H
#define AS_GRAPH_IMPORT_UPDATES_H

#include "core/core.h"

/* A row is the enumerator, the name in records and options, and as_update_slots. */
#define AS_UPDATE_TABLE(ROW)                                                                       \
    ROW(AS_UPDATE_ADAM, "adam", 2)         /* two moments */                                       \
    ROW(AS_UPDATE_ADADELTA, "adadelta", 2) /* mean squares of the gradients and of the updates */  \
    ROW(AS_UPDATE_ADAGRAD, "adagrad", 1)   /* a sum of squares */                                  \
    ROW(AS_UPDATE_FTRL, "ftrl", 2)         /* a sum of squares, and a linear term */               \
    ROW(AS_UPDATE_MOMENTUM, "momentum", 1) /* a velocity */                                        \
    ROW(AS_UPDATE_RMSPROP, "rmsprop", 2)   /* a mean square and a velocity, as in TensorFlow 1 */  \
    ROW(AS_UPDATE_SGD, "sgd", 0)

#define AS_UPDATE_ENUMERATOR(enumerator, name, slots) enumerator,
enum as_update { AS_UPDATE_TABLE(AS_UPDATE_ENUMERATOR) };
extern const char *const as_update_names[];

/* How many values of state it keeps for each weight. */
int64_t as_update_slots(enum as_update update);

#endif
