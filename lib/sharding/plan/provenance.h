/* The provenance of timings: the machine and the kind of workload that they were measured on. A
 * model stores the provenance of its training data, so that using it elsewhere causes a warning. */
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
    AS_PROVENANCE_BATCH, /* from here on, a field is a comma-separated set */
    AS_PROVENANCE_DTYPE,
    AS_PROVENANCE_OPTIMIZER,
    AS_PROVENANCE_LOOKUPS, /* pooled or unpooled */
    AS_PROVENANCE_MODE,    /* training or inference */
    AS_PROVENANCE_FIELDS,
};

/* An empty value is unknown. */
struct as_provenance {
    char values[AS_PROVENANCE_FIELDS][256];
};

/* Each of these sets the fields that its source knows. */
void as_provenance_set(struct as_provenance *provenance, enum as_provenance_field which,
                       const char *value);
void as_provenance_of_task(struct as_provenance *provenance, const struct as_task *task);
void as_provenance_of_backend(struct as_provenance *provenance, const struct as_backend *backend);
/* Reads the machine's fields from a record's "measured" or "predicted", which may be NULL. */
bool as_provenance_read(struct as_provenance *provenance, const cJSON *object,
                        struct as_error *err);

/* Merges `more` into `all`. Fails if the machines differ, or if only one side knows a field. */
bool as_provenance_merge(struct as_provenance *all, const struct as_provenance *more,
                         struct as_error *err);

/* Warns about each field of `use` that the model called `name` was not fitted for. */
void as_provenance_warn(const struct as_provenance *fitted, const struct as_provenance *use,
                        const char *name, const struct as_observer *observer);

/* These write into an open JSON object. The first writes only the known fields of the machine, and
 * the second writes all fields, with "unknown" for the empty ones. */
void as_provenance_emit_machine(const struct as_provenance *provenance, struct as_strbuf *out);
void as_provenance_emit(const struct as_provenance *provenance, struct as_strbuf *out);

/* In a safetensors header, the fields take at most the space of this many tensor entries. */
#define AS_PROVENANCE_HEADER_ENTRIES 64
void as_provenance_save(const struct as_provenance *provenance,
                        struct as_safetensors_writer *writer);
void as_provenance_load(struct as_provenance *provenance, const struct as_safetensors *file);

#endif
