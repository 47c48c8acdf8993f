/* The optimizers that a training graph may use, and how much state each keeps. */
#ifndef AS_GRAPH_IMPORT_OPTIMIZERS_H
#define AS_GRAPH_IMPORT_OPTIMIZERS_H

#include "core/core.h"

/* A row holds the enumerator, the name in records and options, and the number of slots. */
#define AS_GRAPH_OPTIMIZERS(ROW)                                                                   \
    ROW(AS_GRAPH_ADAM, "adam", 2)         /* two moments */                                        \
    ROW(AS_GRAPH_ADADELTA, "adadelta", 2) /* mean squares of the gradients and of the updates */   \
    ROW(AS_GRAPH_ADAGRAD, "adagrad", 1)   /* a sum of squares */                                   \
    ROW(AS_GRAPH_FTRL, "ftrl", 2)         /* a sum of squares, and a linear term */                \
    ROW(AS_GRAPH_MOMENTUM, "momentum", 1) /* a velocity */                                         \
    ROW(AS_GRAPH_RMSPROP, "rmsprop", 2)   /* a mean square and a velocity, as in TensorFlow 1 */   \
    ROW(AS_GRAPH_SGD, "sgd", 0)

#define AS_GRAPH_OPTIMIZER_ENUM(enumerator, name, slots) enumerator,
enum as_graph_optimizer { AS_GRAPH_OPTIMIZERS(AS_GRAPH_OPTIMIZER_ENUM) };
extern const char *const as_graph_optimizer_names[];

/* The number of state values that it keeps for each weight. */
int64_t as_graph_optimizer_slots(enum as_graph_optimizer optimizer);

#endif
