/* Adds forward ops with roofline times, and derives the backward pass by reverse-mode autodiff. */
#include "graph/import/model_builder.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

enum { ELEMENT_BYTES = 4, NAME_BYTES = 160 };

/* One output of one op. */
struct op_port {
    int32_t op, output;
};

struct as_recorded_tensor {
    struct op_port port;
    double size;
    bool requires_grad;      /* it depends on weights */
    int32_t parts;           /* contributions to its gradient so far */
    struct op_port gradient; /* their sum */
};

struct as_recorded_op {
    struct as_model_op spec;
    const char *module, *group;
    as_tensor_id first_output;
    bool is_weights;
};

struct op_work {
    double flops, touched, persistent;
};

void *as_model_builder_alloc(struct as_model_builder *b, size_t count, size_t size)
{
    void *items =
        b->graph.failed ? NULL : as_mem_arena_alloc(&b->arena, count, size, &b->graph.why);
    b->graph.failed = !items;
    return items;
}

static const char *qualified_name(struct as_model_builder *b, const char *scope, const char *name)
{
    const char *joined = b->graph.failed ? NULL
                                         : as_mem_arena_format(&b->arena, &b->graph.why, "%s%s%s",
                                                               scope, *scope ? "." : "", name);
    b->graph.failed = !joined;
    return joined ? joined : "";
}

void as_model_enter_module(struct as_model_builder *b, const char *format, ...)
{
    char name[NAME_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    b->module = qualified_name(b, "", name);
    b->group = NULL;
}

void as_model_begin_group(struct as_model_builder *b, const char *format, ...)
{
    char name[NAME_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    b->group = qualified_name(b, b->module, name);
}

void as_model_group_module(struct as_model_builder *b)
{
    b->group = b->module;
}

static int64_t checked_round(struct as_model_builder *b, double amount, int64_t max,
                             const char *name, const char *problem)
{
    if (amount <= (double)max)
        return llround(amount);
    if (!b->graph.failed)
        as_error_set(&b->graph.why, AS_TOO_LARGE, "%s would %s", name, problem);
    b->graph.failed = true;
    return 0;
}

static int64_t bytes_of(struct as_model_builder *b, double size, const char *name)
{
    return checked_round(b, ELEMENT_BYTES * size, AS_MAX_OP_BYTES, name, "need more than 1 PiB");
}

/* Adds a graph op for a recorded op, named after it plus `suffix`. */
static int32_t add_op(struct as_model_builder *b, const struct as_recorded_op *recorded,
                      const char *suffix, struct as_op op, struct op_work work,
                      const int64_t *outputs, size_t count)
{
    const struct as_roofline *roof = &b->roofline;
    const double us = roof->launch_us + fmax(work.flops / (1e6 * roof->tflops),
                                             ELEMENT_BYTES * work.touched / (1e3 * roof->gb_per_s));
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", recorded->spec.name, suffix);
    op.name = name;
    op.module = recorded->module;
    op.persistent = bytes_of(b, work.persistent, name);
    op.time_us =
        work.touched > 0 ? checked_round(b, us, AS_MAX_OP_US, name, "take more than 11 days") : 0;
    const int32_t added = as_graph_add_op(&b->graph, op, outputs, count);
    as_graph_add_label(&b->graph, added, recorded->group);
    return added;
}

static void add_edge(struct as_model_builder *b, struct op_port from, int32_t to)
{
    as_graph_add_edge(&b->graph, from.op, to, from.output);
}

static bool reserve(struct as_model_builder *b, size_t ntensors, struct as_error *err)
{
    if (!AS_GROW(b->ops, b->ops_capacity, b->nops + 1, err))
        return false;
    b->ntensors = AS_MAX(b->ntensors, 1);
    struct as_recorded_tensor *tensors =
        as_grow(b->tensors, &b->tensors_capacity, b->ntensors + ntensors, sizeof *tensors, err);
    b->tensors = tensors ? tensors : b->tensors;
    return tensors != NULL;
}

static as_tensor_id record_op(struct as_model_builder *b, struct as_model_op spec, bool is_weights)
{
    const size_t noutputs = AS_MAX(spec.noutputs, 1);
    const char *name = qualified_name(b, b->group ? b->group : b->module, spec.name);
    as_tensor_id *inputs = as_model_builder_alloc(b, spec.ninputs, sizeof *inputs);
    int64_t *outputs = as_model_builder_alloc(b, noutputs, sizeof *outputs);
    b->graph.failed = !inputs || !outputs || !reserve(b, noutputs, &b->graph.why);
    if (b->graph.failed)
        return 0;

    struct as_recorded_op *recorded = &b->ops[b->nops++];
    *recorded =
        (struct as_recorded_op){.spec = {.name = name,
                                         .inputs = inputs,
                                         .size = spec.size,
                                         .noutputs = noutputs,
                                         .saves = spec.saves,
                                         .flops = spec.flops},
                                .module = b->module,
                                .group = b->group && !b->disables_colocation ? b->group : name,
                                .first_output = (as_tensor_id)b->ntensors,
                                .is_weights = is_weights};
    struct op_work work = {.flops = spec.flops, .touched = (double)noutputs * spec.size};
    bool requires_grad = is_weights;
    for (size_t i = 0; i < spec.ninputs; i++) {
        if (!spec.inputs[i])
            continue;
        inputs[recorded->spec.ninputs++] = spec.inputs[i];
        work.touched += b->tensors[spec.inputs[i]].size;
        requires_grad |= b->tensors[spec.inputs[i]].requires_grad;
    }
    if (is_weights)
        work = (struct op_work){.persistent = spec.size};
    else if (spec.touched > 0)
        work.touched = spec.touched;
    for (size_t i = 0; i < noutputs; i++)
        outputs[i] = bytes_of(b, spec.size, name);

    const int32_t op = add_op(b, recorded, "", (struct as_op){.outputs_persist = is_weights}, work,
                              outputs, noutputs);
    for (size_t i = 0; i < recorded->spec.ninputs; i++)
        add_edge(b, b->tensors[inputs[i]].port, op);
    for (size_t i = 0; i < noutputs; i++)
        b->tensors[b->ntensors++] =
            (struct as_recorded_tensor){.port = {.op = op, .output = (int32_t)i},
                                        .size = spec.size,
                                        .requires_grad = requires_grad};
    b->flops += spec.flops;
    return b->graph.failed ? 0 : recorded->first_output;
}

as_tensor_id as_model_add_weights(struct as_model_builder *b, const char *name, double size)
{
    b->parameters += size;
    return record_op(b, (struct as_model_op){.name = name, .size = size}, true);
}

as_tensor_id as_model_add_op(struct as_model_builder *b, struct as_model_op spec)
{
    return record_op(b, spec, false);
}

/* Accumulates one contribution to a tensor's gradient. For weights, the first is copied into a
 * persistent buffer, and the rest are added to that in place. */
static void accumulate_gradient(struct as_model_builder *b, struct as_recorded_tensor *tensor,
                                struct op_port part)
{
    const struct as_recorded_op *producer = &b->ops[tensor->port.op];
    const bool is_first = tensor->parts++ == 0;
    if (is_first && !producer->is_weights) {
        tensor->gradient = part;
        return;
    }
    char suffix[48];
    snprintf(suffix, sizeof suffix, ".gradient%d.%d", tensor->port.output, tensor->parts);
    const struct as_op op = {.outputs_persist = producer->is_weights, .is_backward = true};
    const struct op_work work = {.touched = (is_first ? 2 : 3) * tensor->size,
                                 .persistent = is_first ? tensor->size : 0};
    const int32_t sum =
        add_op(b, producer, suffix, op, work, (int64_t[]){bytes_of(b, tensor->size, suffix)}, 1);
    add_edge(b, part, sum);
    if (!is_first)
        add_edge(b, tensor->gradient, sum);
    tensor->gradient = (struct op_port){.op = sum};
}

static bool saves_input(const struct as_model_op *spec, const struct as_recorded_tensor *input)
{
    return spec->saves == AS_SAVES_INPUTS ||
           (spec->saves == AS_SAVES_INDICES && !input->requires_grad);
}

static void add_backward_op(struct as_model_builder *b, const struct as_recorded_op *recorded)
{
    const struct as_model_op *spec = &recorded->spec;
    const struct as_recorded_tensor *outputs = &b->tensors[recorded->first_output];
    const bool saves_outputs = spec->saves == AS_SAVES_OUTPUTS;
    struct op_work work = {.flops = 2 * spec->flops,
                           .touched = (1 + saves_outputs) * (double)spec->noutputs * spec->size};
    int64_t *parts = as_model_builder_alloc(b, spec->ninputs, sizeof *parts);
    int32_t nparts = 0;
    for (size_t i = 0; parts && i < spec->ninputs; i++) {
        const struct as_recorded_tensor *input = &b->tensors[spec->inputs[i]];
        work.touched += (input->requires_grad + saves_input(spec, input)) * input->size;
        if (input->requires_grad)
            parts[nparts++] = bytes_of(b, input->size, spec->name);
    }

    const int32_t op = add_op(b, recorded, ".backward", (struct as_op){.is_backward = true}, work,
                              parts, (size_t)nparts);
    for (size_t i = 0; i < spec->noutputs; i++) {
        if (outputs[i].parts > 0)
            add_edge(b, outputs[i].gradient, op);
        if (saves_outputs)
            add_edge(b, outputs[i].port, op);
    }
    nparts = 0;
    for (size_t i = 0; i < spec->ninputs; i++) {
        struct as_recorded_tensor *input = &b->tensors[spec->inputs[i]];
        if (saves_input(spec, input))
            add_edge(b, input->port, op);
        if (input->requires_grad)
            accumulate_gradient(b, input, (struct op_port){.op = op, .output = nparts++});
    }
}

/* The optimizer op reads the gradient, and reads and writes the weights and its state. */
static void add_optimizer_op(struct as_model_builder *b, const struct as_recorded_op *recorded,
                             enum as_graph_optimizer optimizer)
{
    const struct as_recorded_tensor *weights = &b->tensors[recorded->first_output];
    const double state = (double)as_graph_optimizer_slots(optimizer) * weights->size;
    const int32_t op = add_op(
        b, recorded, ".update", (struct as_op){.is_backward = true},
        (struct op_work){.touched = 3 * weights->size + 2 * state, .persistent = state}, NULL, 0);
    add_edge(b, weights->port, op);
    add_edge(b, weights->gradient, op);
}

static bool has_gradient(const struct as_model_builder *b, const struct as_recorded_op *recorded)
{
    for (size_t i = 0; i < recorded->spec.noutputs; i++)
        if (b->tensors[(size_t)recorded->first_output + i].parts > 0)
            return true;
    return false;
}

void as_model_add_backward(struct as_model_builder *b, as_tensor_id loss,
                           enum as_graph_optimizer optimizer)
{
    if (b->graph.failed)
        return;
    accumulate_gradient(b, &b->tensors[loss], b->tensors[loss].port); /* seeds the backward pass */
    for (size_t at = b->nops; at-- > 0 && !b->graph.failed;) {
        const struct as_recorded_op *recorded = &b->ops[at];
        if (!has_gradient(b, recorded))
            continue;
        if (recorded->is_weights)
            add_optimizer_op(b, recorded, optimizer);
        else if (recorded->spec.saves != AS_IS_SUM)
            add_backward_op(b, recorded);
        else
            for (size_t i = 0; i < recorded->spec.ninputs; i++)
                accumulate_gradient(b, &b->tensors[recorded->spec.inputs[i]],
                                    b->tensors[recorded->first_output].gradient);
    }
}

bool as_model_builder_finish(struct as_model_builder *b, struct as_graph *out, struct as_error *err)
{
    const bool ok = as_graph_builder_finish(&b->graph, out, err);
    free(b->ops);
    free(b->tensors);
    as_mem_arena_clear(&b->arena);
    *b = (struct as_model_builder){0};
    return ok;
}
