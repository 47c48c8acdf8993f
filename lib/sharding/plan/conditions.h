/* What timings hold for: the machine that they were taken on, and the kind of work. A model keeps
 * those of the timings that it learnt from, so that a use under others can be warned about. */
#ifndef AS_SHARDING_PLAN_CONDITIONS_H
#define AS_SHARDING_PLAN_CONDITIONS_H

#include "cluster/timings.h"
#include "formats/safetensors.h"
#include "sharding/plan/task.h"

enum as_condition {
    AS_ON_HARDWARE,
    AS_ON_BACKEND,
    AS_ON_KERNELS,
    AS_ON_THREADS,
    AS_ON_BATCH, /* from here on there may be several values, with commas between */
    AS_ON_DTYPE,
    AS_ON_OPTIMIZER,
    AS_CONDITIONS,
};

/* An empty value is unknown. */
struct as_conditions {
    char values[AS_CONDITIONS][256];
};

/* Each sets the conditions that its source knows. */
void as_conditions_set(struct as_conditions *conditions, enum as_condition which,
                       const char *value);
void as_conditions_of_task(struct as_conditions *conditions, const struct as_task *task);
void as_conditions_of_backend(struct as_conditions *conditions, const struct as_backend *backend);
/* The machine alone, from a record's "measured" or "predicted", which may be NULL. */
bool as_conditions_read(struct as_conditions *conditions, const cJSON *object,
                        struct as_error *err);

/* Adds more timings to some. Refuses another machine, and a condition that only one side knows. */
bool as_conditions_merge(struct as_conditions *all, const struct as_conditions *more,
                         struct as_error *err);

/* A notice for each condition of the use that the model, which `name` names, has not met. */
void as_conditions_warn(const struct as_conditions *fitted, const struct as_conditions *use,
                        const char *name, const struct as_observer *observer);

/* As members of an object: the known conditions of the machine, or all with "unknown" filled in. */
void as_conditions_emit_machine(const struct as_conditions *conditions, struct as_text *out);
void as_conditions_emit(const struct as_conditions *conditions, struct as_text *out);

/* In a tensor file's metadata, where they take up to this many tensors' room. */
#define AS_CONDITIONS_ROOM 64
void as_conditions_save(const struct as_conditions *conditions,
                        struct as_safetensors_writer *writer);
void as_conditions_load(struct as_conditions *conditions, const struct as_safetensors *file);

#endif
