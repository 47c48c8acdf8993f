/* A model's forward pass, written down step by step from shapes, from which the backward pass and
 * the optimizer's ops then follow. All values take 4 bytes. Sizes are counts of values, and are
 * reals so that no product overflows before it is checked.
 *
 *     as_model_enter_module(&tape, "encoder.layers.%d", layer);
 *     as_tensor_id weights = as_model_add_weights(&tape, "weights", width * width);
 *     as_tensor_id y = as_model_op(&tape, (struct as_model_op){"product", AS_READS(x, weights),
 * ...});
 *
 * As with a draft, the first failure is remembered, and later calls do nothing. */
#ifndef AS_GRAPH_IMPORT_MODEL_BUILDER_H
#define AS_GRAPH_IMPORT_MODEL_BUILDER_H

#include "graph/import/optimizers.h"
#include "graph/sim/graph_builder.h"

/* An op takes the launch time, and the longer of the times for its FLOPs and for its bytes. */
struct as_roofline {
    double tflops, gb_per_s, launch_us;
};

/* A tensor. Those of one step have consecutive numbers. 0 stands for zeros that nobody holds, such
 * as a first state; reading it makes no edge. */
typedef int32_t as_tensor_id;

/* What a step's backward op needs of the forward pass. */
enum as_saved_tensors {
    AS_SAVES_NOTHING,
    AS_SAVES_INPUTS,
    AS_SAVES_OUTPUTS,
    AS_SAVES_INDICES, /* the inputs that have no gradient */
    AS_IS_SUM,        /* it has no backward op: its inputs get its own gradient */
};

struct as_model_op {
    const char *name;
    const as_tensor_id *inputs;
    size_t ninputs;
    double size;     /* of each output */
    size_t noutputs; /* 0 means 1 */
    enum as_saved_tensors keeps;
    double flops;   /* of matrix products; the backward op has twice as many */
    double touched; /* values read and written, if not all of its inputs and outputs */
};

#define AS_READS(...)                                                                              \
    .inputs = (const as_tensor_id[]){__VA_ARGS__},                                                     \
    .ninputs = sizeof((const as_tensor_id[]){__VA_ARGS__}) / sizeof(as_tensor_id)

/* Zero it, and set the first two fields. */
struct as_model_builder {
    struct as_roofline roofline;
    bool ignores_groups; /* every step is then a group of its own, with its backward ops */

    double parameters, flops; /* of the forward pass so far */

    struct as_graph_builder draft;
    struct as_recorded_op *steps; /* in the order of their ops */
    struct as_recorded_tensor *values;
    size_t nsteps, nvalues, steps_room, values_room;
    const char *module, *group;
    struct as_mem_arena pool;
};

/* The steps that follow belong to this module, and each is a group of its own. */
void as_model_enter_module(struct as_model_builder *tape, const char *format, ...) AS_PRINTF(2);

/* They form one group, named as the module and then this, or as the module alone. An op is named
 * as its group or module, and then as its step. */
void as_model_begin_group(struct as_model_builder *tape, const char *format, ...) AS_PRINTF(2);
void as_model_group_module(struct as_model_builder *tape);

as_tensor_id as_model_add_weights(struct as_model_builder *tape, const char *name, double size);

/* Returns the first output. */
as_tensor_id as_model_op(struct as_model_builder *tape, struct as_model_op step);

/* Adds the ops that find the gradients of `loss` and apply them. Each is in the group of the op
 * whose tensor it serves. A tensor with several readers has its gradient summed as the parts come,
 * and for weights in place, so that the parts never pile up. */
void as_model_add_backward(struct as_model_builder *tape, as_tensor_id loss, enum as_graph_optimizer update);

/* Zeroed room that lasts as long as the tape. NULL after a failure. */
void *as_model_builder_alloc(struct as_model_builder *tape, size_t count, size_t size);

/* Frees the tape either way. */
bool as_model_builder_finish(struct as_model_builder *tape, struct as_graph *graph, struct as_error *err);

#endif
