/* The tree of PyTorch modules that the dotted paths of a graph's forward ops spell out, and what
 * the formats that speak of modules need to know about it. */
#ifndef AS_GRAPH_EXPORT_MODULES_H
#define AS_GRAPH_EXPORT_MODULES_H

#include "core/observer.h"
#include "graph/sim/placement.h"

enum { AS_NO_MODULE = -1, AS_ROOT_MODULE };

struct as_module {
    const char *path; /* empty for the model itself */
    int32_t parent;   /* comes before its children */
    bool is_leaf;
    bool runs_once; /* its forward does, unless the record's "module_calls" says otherwise */
};

struct as_modules {
    struct as_module *list; /* in the order of their first ops */
    int32_t count;
    int32_t *of; /* for each op; none for a backward one, or one that names none */
    struct as_pool pool;
};

/* Fails if no op names its module. Free it after a failure too. */
bool as_modules_read(struct as_modules *modules, const struct as_graph *graph, const cJSON *record,
                     struct as_error *err);
void as_modules_free(struct as_modules *modules);

/* For messages. */
static inline const char *as_module_label(const struct as_modules *modules, int32_t module)
{
    return module == AS_ROOT_MODULE ? "the model itself" : modules->list[module].path;
}

/* Fails with two ops of the module that lie apart, and how to keep it whole. */
bool as_fail_module_split(const struct as_modules *modules, int32_t module,
                       const struct as_placement *placement, int32_t op, int32_t other,
                       struct as_error *err);

/* Ends the message in *err with the option that keeps this module and its numbered peers whole. */
bool as_advise_keep_module(const struct as_modules *modules, int32_t module, struct as_error *err);

/* Says how many ops `runner` will run elsewhere than they are placed, if any. `actual` has a device
 * for each op, or a negative number where it is unknown. */
void as_warn_relocated_ops(const struct as_modules *modules, const struct as_placement *placement,
                      const int32_t *actual, const char *runner,
                      const struct as_observer *observer);

/* Whether the op is a parameter or a buffer, or else has one of its own. */
static inline bool as_op_has_weights(const struct as_modules *modules, const struct as_graph *graph,
                                     int32_t op)
{
    return modules->of[op] != AS_NO_MODULE &&
           (graph->ops[op].persistent > 0 || graph->ops[op].outputs_persist ||
            graph->ops[op].tied_to != AS_NO_OP);
}

/* Whether it is only that, and computes nothing. */
static inline bool as_op_is_weight(const struct as_modules *modules, const struct as_graph *graph,
                                   int32_t op)
{
    return modules->of[op] != AS_NO_MODULE && graph->ops[op].outputs_persist &&
           as_predecessors(graph, op) == 0;
}

#endif
