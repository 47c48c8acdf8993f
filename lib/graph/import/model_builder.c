#include "graph/import/model_builder.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

enum { VALUE_BYTES = 4, NAME_BYTES = 160 };

/* Where a tensor comes from. */
struct port {
    int32_t op, output;
};

struct as_recorded_tensor {
    struct port port;
    double size;
    bool learns;          /* it depends on weights */
    int32_t parts;        /* of its gradient, so far */
    struct port gradient; /* their sum */
};

struct as_recorded_op {
    struct as_model_op step;
    const char *module, *group;
    as_tensor_id first_output;
    bool is_weights;
};

struct work {
    double flops, touched, persistent;
};

void *as_model_builder_alloc(struct as_model_builder *t, size_t count, size_t size)
{
    void *items = t->draft.failed ? NULL : as_mem_arena_alloc(&t->pool, count, size, &t->draft.why);
    t->draft.failed = !items;
    return items;
}

static const char *keep(struct as_model_builder *t, const char *scope, const char *name)
{
    const char *kept = t->draft.failed ? NULL
                                       : as_mem_arena_format(&t->pool, &t->draft.why, "%s%s%s", scope,
                                                        *scope ? "." : "", name);
    t->draft.failed = !kept;
    return kept ? kept : "";
}

void as_model_enter_module(struct as_model_builder *t, const char *format, ...)
{
    char name[NAME_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    t->module = keep(t, "", name);
    t->group = NULL;
}

void as_model_begin_group(struct as_model_builder *t, const char *format, ...)
{
    char name[NAME_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    t->group = keep(t, t->module, name);
}

void as_model_group_module(struct as_model_builder *t)
{
    t->group = t->module;
}

static int64_t whole(struct as_model_builder *t, double amount, int64_t most, const char *name,
                     const char *excess)
{
    if (amount <= (double)most)
        return llround(amount);
    if (!t->draft.failed)
        as_error_set(&t->draft.why, AS_TOO_LARGE, "%s would %s", name, excess);
    t->draft.failed = true;
    return 0;
}

static int64_t bytes_of(struct as_model_builder *t, double size, const char *name)
{
    return whole(t, VALUE_BYTES * size, AS_MAX_OP_BYTES, name, "need more than 1 PiB");
}

/* An op for a step, named as it is and then `ending`. */
static int32_t add_op(struct as_model_builder *t, const struct as_recorded_op *s, const char *ending,
                      struct as_op op, struct work work, const int64_t *outputs, size_t count)
{
    const struct as_roofline *roof = &t->roofline;
    const double us = roof->launch_us + fmax(work.flops / (1e6 * roof->tflops),
                                             VALUE_BYTES * work.touched / (1e3 * roof->gb_per_s));
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", s->step.name, ending);
    op.name = name;
    op.module = s->module;
    op.persistent = bytes_of(t, work.persistent, name);
    op.time_us = work.touched > 0 ? whole(t, us, AS_MAX_OP_US, name, "take more than 11 days") : 0;
    const int32_t added = as_graph_add_op(&t->draft, op, outputs, count);
    as_graph_add_label(&t->draft, added, s->group);
    return added;
}

static void add_edge(struct as_model_builder *t, struct port from, int32_t to)
{
    as_graph_add_edge(&t->draft, from.op, to, from.output);
}

static bool make_room(struct as_model_builder *t, size_t nvalues, struct as_error *err)
{
    struct as_recorded_op *steps =
        as_grow(t->steps, &t->steps_room, t->nsteps + 1, sizeof *steps, err);
    if (!steps)
        return false;
    t->steps = steps;
    t->nvalues = AS_MAX(t->nvalues, 1);
    struct as_recorded_tensor *values =
        as_grow(t->values, &t->values_room, t->nvalues + nvalues, sizeof *values, err);
    t->values = values ? values : t->values;
    return values != NULL;
}

static as_tensor_id record(struct as_model_builder *t, struct as_model_op step, bool is_weights)
{
    const size_t noutputs = AS_MAX(step.noutputs, 1);
    const char *name = keep(t, t->group ? t->group : t->module, step.name);
    as_tensor_id *inputs = as_model_builder_alloc(t, step.ninputs, sizeof *inputs);
    int64_t *outputs = as_model_builder_alloc(t, noutputs, sizeof *outputs);
    t->draft.failed = !inputs || !outputs || !make_room(t, noutputs, &t->draft.why);
    if (t->draft.failed)
        return 0;

    struct as_recorded_op *s = &t->steps[t->nsteps++];
    *s = (struct as_recorded_op){{name, inputs, 0, step.size, noutputs, step.keeps, step.flops},
                                t->module,
                                t->group && !t->ignores_groups ? t->group : name,
                                (as_tensor_id)t->nvalues,
                                is_weights};
    struct work work = {step.flops, (double)noutputs * step.size};
    bool learns = is_weights;
    for (size_t i = 0; i < step.ninputs; i++) {
        if (!step.inputs[i])
            continue;
        inputs[s->step.ninputs++] = step.inputs[i];
        work.touched += t->values[step.inputs[i]].size;
        learns |= t->values[step.inputs[i]].learns;
    }
    if (is_weights)
        work = (struct work){.persistent = step.size};
    else if (step.touched > 0)
        work.touched = step.touched;
    for (size_t i = 0; i < noutputs; i++)
        outputs[i] = bytes_of(t, step.size, name);

    const int32_t op =
        add_op(t, s, "", (struct as_op){.outputs_persist = is_weights}, work, outputs, noutputs);
    for (size_t i = 0; i < s->step.ninputs; i++)
        add_edge(t, t->values[inputs[i]].port, op);
    for (size_t i = 0; i < noutputs; i++)
        t->values[t->nvalues++] = (struct as_recorded_tensor){{op, (int32_t)i}, step.size, learns};
    t->flops += step.flops;
    return t->draft.failed ? 0 : s->first_output;
}

as_tensor_id as_model_add_weights(struct as_model_builder *t, const char *name, double size)
{
    t->parameters += size;
    return record(t, (struct as_model_op){name, .size = size}, true);
}

as_tensor_id as_model_op(struct as_model_builder *t, struct as_model_op step)
{
    return record(t, step, false);
}

/* The first part of the weights' gradient goes into a buffer that lasts, and the others onto it. */
static void add_part(struct as_model_builder *t, struct as_recorded_tensor *value, struct port part)
{
    const struct as_recorded_op *maker = &t->steps[value->port.op];
    const bool is_first = value->parts++ == 0;
    if (is_first && !maker->is_weights) {
        value->gradient = part;
        return;
    }
    char ending[48];
    snprintf(ending, sizeof ending, ".gradient%d.%d", value->port.output, value->parts);
    const struct as_op op = {.outputs_persist = maker->is_weights, .is_backward = true};
    const struct work work = {0, (is_first ? 2 : 3) * value->size, is_first ? value->size : 0};
    const int32_t sum =
        add_op(t, maker, ending, op, work, (int64_t[]){bytes_of(t, value->size, ending)}, 1);
    add_edge(t, part, sum);
    if (!is_first)
        add_edge(t, value->gradient, sum);
    value->gradient = (struct port){sum};
}

static bool keeps_input(const struct as_model_op *step, const struct as_recorded_tensor *input)
{
    return step->keeps == AS_SAVES_INPUTS || (step->keeps == AS_SAVES_INDICES && !input->learns);
}

static void add_backward(struct as_model_builder *t, const struct as_recorded_op *s)
{
    const struct as_model_op *step = &s->step;
    const struct as_recorded_tensor *outputs = &t->values[s->first_output];
    const bool keeps_outputs = step->keeps == AS_SAVES_OUTPUTS;
    struct work work = {2 * step->flops, (1 + keeps_outputs) * (double)step->noutputs * step->size};
    int64_t *parts = as_model_builder_alloc(t, step->ninputs, sizeof *parts);
    int32_t nparts = 0;
    for (size_t i = 0; parts && i < step->ninputs; i++) {
        const struct as_recorded_tensor *input = &t->values[step->inputs[i]];
        work.touched += (input->learns + keeps_input(step, input)) * input->size;
        if (input->learns)
            parts[nparts++] = bytes_of(t, input->size, step->name);
    }

    const int32_t op =
        add_op(t, s, ".backward", (struct as_op){.is_backward = true}, work, parts, (size_t)nparts);
    for (size_t i = 0; i < step->noutputs; i++) {
        if (outputs[i].parts > 0)
            add_edge(t, outputs[i].gradient, op);
        if (keeps_outputs)
            add_edge(t, outputs[i].port, op);
    }
    nparts = 0;
    for (size_t i = 0; i < step->ninputs; i++) {
        struct as_recorded_tensor *input = &t->values[step->inputs[i]];
        if (keeps_input(step, input))
            add_edge(t, input->port, op);
        if (input->learns)
            add_part(t, input, (struct port){op, nparts++});
    }
}

/* It reads the gradient, and reads and writes the weights and its state. */
static void add_update(struct as_model_builder *t, const struct as_recorded_op *s, enum as_graph_optimizer update)
{
    const struct as_recorded_tensor *weights = &t->values[s->first_output];
    const double state = (double)as_graph_optimizer_slots(update) * weights->size;
    const int32_t op = add_op(t, s, ".update", (struct as_op){.is_backward = true},
                              (struct work){0, 3 * weights->size + 2 * state, state}, NULL, 0);
    add_edge(t, weights->port, op);
    add_edge(t, weights->gradient, op);
}

static bool has_gradient(const struct as_model_builder *t, const struct as_recorded_op *s)
{
    for (size_t i = 0; i < s->step.noutputs; i++)
        if (t->values[(size_t)s->first_output + i].parts > 0)
            return true;
    return false;
}

void as_model_add_backward(struct as_model_builder *t, as_tensor_id loss, enum as_graph_optimizer update)
{
    if (t->draft.failed)
        return;
    add_part(t, &t->values[loss], t->values[loss].port); /* its own gradient is as large as it */
    for (size_t at = t->nsteps; at-- > 0 && !t->draft.failed;) {
        const struct as_recorded_op *s = &t->steps[at];
        if (!has_gradient(t, s))
            continue;
        if (s->is_weights)
            add_update(t, s, update);
        else if (s->step.keeps != AS_IS_SUM)
            add_backward(t, s);
        else
            for (size_t i = 0; i < s->step.ninputs; i++)
                add_part(t, &t->values[s->step.inputs[i]], t->values[s->first_output].gradient);
    }
}

bool as_model_builder_finish(struct as_model_builder *t, struct as_graph *graph, struct as_error *err)
{
    const bool ok = as_graph_builder_finish(&t->draft, graph, err);
    free(t->steps);
    free(t->values);
    as_mem_arena_clear(&t->pool);
    *t = (struct as_model_builder){0};
    return ok;
}
