/* What timings hold for: the machine that they were taken on, and the kind of work. A model keeps
 * those of the timings that it learnt from, so that a use under others can be warned about. */
#ifndef AS_SHARDING_PLAN_PROVENANCE_H
#define AS_SHARDING_PLAN_PROVENANCE_H

#include "cluster/timings.h"
#include "formats/safetensors.h"
#include "sharding/plan/task.h"

enum as_provenance_field {
    AS_PROVENANCE_HARDWARE,
    AS_PROVENANCE_BACKEND,
    AS_PROVENANCE_KERNELS,
    AS_PROVENANCE_THREADS,
    AS_PROVENANCE_BATCH, /* from here on there may be several values, with commas between */
    AS_PROVENANCE_DTYPE,
    AS_PROVENANCE_OPTIMIZER,
    AS_PROVENANCE_FIELDS,
};

/* An empty value is unknown. */
struct as_provenance {
    char values[AS_PROVENANCE_FIELDS][256];
};

/* Each sets the conditions that its source knows. */
void as_provenance_set(struct as_provenance *conditions, enum as_provenance_field which,
                       const char *value);
void as_provenance_of_task(struct as_provenance *conditions, const struct as_task *task);
void as_provenance_of_backend(struct as_provenance *conditions, const struct as_backend *backend);
/* The machine alone, from a record's "measured" or "predicted", which may be NULL. */
bool as_provenance_read(struct as_provenance *conditions, const cJSON *object,
                        struct as_error *err);

/* Adds more timings to some. Refuses another machine, and a condition that only one side knows. */
bool as_provenance_merge(struct as_provenance *all, const struct as_provenance *more,
                         struct as_error *err);

/* A notice for each condition of the use that the model, which `name` names, has not met. */
void as_provenance_warn(const struct as_provenance *fitted, const struct as_provenance *use,
                        const char *name, const struct as_observer *observer);

/* As members of an object: the known conditions of the machine, or all with "unknown" filled in. */
void as_provenance_emit_machine(const struct as_provenance *conditions, struct as_text *out);
void as_provenance_emit(const struct as_provenance *conditions, struct as_text *out);

/* In a tensor file's metadata, where they take up to this many tensors' room. */
#define AS_PROVENANCE_HEADER_ENTRIES 64
void as_provenance_save(const struct as_provenance *conditions,
                        struct as_safetensors_writer *writer);
void as_provenance_load(struct as_provenance *conditions, const struct as_safetensors *file);

#endif
