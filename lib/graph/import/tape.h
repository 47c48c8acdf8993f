/* A model's forward pass, written down step by step from shapes, from which the backward pass and
 * the optimizer's ops then follow. All values take 4 bytes. Sizes are counts of values, and are
 * reals so that no product overflows before it is checked.
 *
 *     as_tape_enter(&tape, "encoder.layers.%d", layer);
 *     as_value weights = as_tape_weights(&tape, "weights", width * width);
 *     as_value y = as_tape_step(&tape, (struct as_tape_step){"product", AS_READS(x, weights),
 * ...});
 *
 * As with a draft, the first failure is remembered, and later calls do nothing. */
#ifndef AS_GRAPH_IMPORT_TAPE_H
#define AS_GRAPH_IMPORT_TAPE_H

#include "graph/import/updates.h"
#include "graph/sim/draft.h"

/* An op takes the launch time, and the longer of the times for its FLOPs and for its bytes. */
struct as_roofline {
    double tflops, gb_per_s, launch_us;
};

/* A tensor. Those of one step have consecutive numbers. 0 stands for zeros that nobody holds, such
 * as a first state; reading it makes no edge. */
typedef int32_t as_value;

/* What a step's backward op needs of the forward pass. */
enum as_keeps {
    AS_KEEPS_NOTHING,
    AS_KEEPS_INPUTS,
    AS_KEEPS_OUTPUTS,
    AS_KEEPS_INDICES, /* the inputs that have no gradient */
    AS_IS_SUM,        /* it has no backward op: its inputs get its own gradient */
};

struct as_tape_step {
    const char *name;
    const as_value *inputs;
    size_t ninputs;
    double size;     /* of each output */
    size_t noutputs; /* 0 means 1 */
    enum as_keeps keeps;
    double flops;   /* of matrix products; the backward op has twice as many */
    double touched; /* values read and written, if not all of its inputs and outputs */
};

#define AS_READS(...)                                                                              \
    .inputs = (const as_value[]){__VA_ARGS__},                                                     \
    .ninputs = sizeof((const as_value[]){__VA_ARGS__}) / sizeof(as_value)

/* Zero it, and set the first two fields. */
struct as_tape {
    struct as_roofline roofline;
    bool ignores_groups; /* every step is then a group of its own, with its backward ops */

    double parameters, flops; /* of the forward pass so far */

    struct as_draft draft;
    struct as_taped_step *steps; /* in the order of their ops */
    struct as_taped_value *values;
    size_t nsteps, nvalues, steps_room, values_room;
    const char *module, *group;
    struct as_mem_arena pool;
};

/* The steps that follow belong to this module, and each is a group of its own. */
void as_tape_enter(struct as_tape *tape, const char *format, ...) AS_PRINTF(2);

/* They form one group, named as the module and then this, or as the module alone. An op is named
 * as its group or module, and then as its step. */
void as_tape_group(struct as_tape *tape, const char *format, ...) AS_PRINTF(2);
void as_tape_group_module(struct as_tape *tape);

as_value as_tape_weights(struct as_tape *tape, const char *name, double size);

/* Returns the first output. */
as_value as_tape_step(struct as_tape *tape, struct as_tape_step step);

/* Adds the ops that find the gradients of `loss` and apply them. Each is in the group of the op
 * whose tensor it serves. A tensor with several readers has its gradient summed as the parts come,
 * and for weights in place, so that the parts never pile up. */
void as_tape_backward(struct as_tape *tape, as_value loss, enum as_update update);

/* Zeroed room that lasts as long as the tape. NULL after a failure. */
void *as_tape_alloc(struct as_tape *tape, size_t count, size_t size);

/* Frees the tape either way. */
bool as_tape_finish(struct as_tape *tape, struct as_graph *graph, struct as_error *err);

#endif
