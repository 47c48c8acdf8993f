/* Builds a training graph from shapes. It records the forward ops, as an autograd tape does, and
 * derives the backward and optimizer ops from them. Sizes count fp32 elements, and are doubles so
 * that no product overflows before it is checked.
 *
 *     as_model_enter_module(&builder, "encoder.layers.%d", layer);
 *     as_tensor_id w = as_model_add_weights(&builder, "weights", width * width);
 *     as_tensor_id y = AS_ADD_OP(&builder, .name = "product", AS_READS(x, w), .size = size);
 *     as_model_add_backward(&builder, loss, optimizer);
 *     bool ok = as_model_builder_finish(&builder, &graph, err);
 *
 * As in the graph builder, the first error is sticky, and later calls do nothing. */
#ifndef AS_GRAPH_IMPORT_MODEL_BUILDER_H
#define AS_GRAPH_IMPORT_MODEL_BUILDER_H

#include "graph/import/optimizers.h"
#include "graph/sim/graph_builder.h"

/* An op's time is launch_us + max(FLOPs / peak FLOP rate, bytes / memory bandwidth). */
struct as_roofline {
    double tflops, gb_per_s, launch_us;
};

/* The outputs of one op have consecutive ids. Id 0 is a tensor of zeros that takes no memory, such
 * as an initial state, and reading it adds no edge. */
typedef int32_t as_tensor_id;

/* Which tensors an op saves for its backward pass. */
enum as_saved_tensors {
    AS_SAVES_NOTHING,
    AS_SAVES_INPUTS,
    AS_SAVES_OUTPUTS,
    AS_SAVES_INDICES, /* the inputs that have no gradient */
    AS_IS_SUM,        /* no backward op: its gradient passes straight to its inputs */
};

struct as_model_op {
    const char *name;
    const as_tensor_id *inputs;
    size_t ninputs;
    double size;     /* of each output */
    size_t noutputs; /* 0 means 1 */
    enum as_saved_tensors saves;
    double flops;   /* of GEMMs; the backward op has twice as many */
    double touched; /* elements read and written; 0 means all inputs and outputs */
};

#define AS_READS(...)                                                                              \
    .inputs = (const as_tensor_id[]){__VA_ARGS__},                                                 \
    .ninputs = sizeof((const as_tensor_id[]){__VA_ARGS__}) / sizeof(as_tensor_id)

/* The caller sets the first two fields, and zeroes the rest. */
struct as_model_builder {
    struct as_roofline roofline;
    bool disables_colocation; /* each op is then grouped only with its backward ops */

    double parameters, flops; /* of the forward pass so far */

    struct as_graph_builder graph;
    struct as_recorded_op *ops; /* the forward ops, indexed as in the graph */
    struct as_recorded_tensor *tensors;
    size_t nops, ntensors, ops_capacity, tensors_capacity;
    const char *module, *group;
    struct as_mem_arena arena;
};

/* Later ops belong to this module, and each is in a group of its own. */
void as_model_enter_module(struct as_model_builder *builder, const char *format, ...) AS_PRINTF(2);

/* Later ops form one colocation group. The first call names it MODULE.NAME, and the second MODULE.
 * An op's name is prefixed with that of its group or, outside a group, of its module. */
void as_model_begin_group(struct as_model_builder *builder, const char *format, ...) AS_PRINTF(2);
void as_model_group_module(struct as_model_builder *builder);

as_tensor_id as_model_add_weights(struct as_model_builder *builder, const char *name, double size);

/* Returns the id of the op's first output. */
as_tensor_id as_model_add_op(struct as_model_builder *builder, struct as_model_op op);
#define AS_ADD_OP(builder, ...) as_model_add_op(builder, (struct as_model_op){__VA_ARGS__})

/* Adds the ops that compute the gradients of `loss` and apply them, each in the group of its
 * forward op. A tensor with several readers accumulates its gradient as the contributions arrive,
 * in place for weights, so that they never pile up. */
void as_model_add_backward(struct as_model_builder *builder, as_tensor_id loss,
                           enum as_graph_optimizer optimizer);

/* Zeroed memory that lives as long as the builder. Returns NULL after an error. */
void *as_model_builder_alloc(struct as_model_builder *builder, size_t count, size_t size);

/* Frees the builder, even on failure. */
bool as_model_builder_finish(struct as_model_builder *builder, struct as_graph *out,
                             struct as_error *err);

#endif
