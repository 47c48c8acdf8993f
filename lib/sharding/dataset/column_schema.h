/* How a log was read and how its values became rows, kept so that another log can be read alike.
 * A data folder holds this in its table list and its vocabulary file. A run's folder holds one
 * vocabulary file, with JSON of the table list's shape in its metadata. */
#ifndef AS_SHARDING_DATASET_COLUMN_SCHEMA_H
#define AS_SHARDING_DATASET_COLUMN_SCHEMA_H

#include "core/alloc.h"
#include "core/observer.h"
#include "formats/safetensors.h"
#include "sharding/dataset/vocabulary.h"

struct as_log_dialect {
    bool has_header;
    char delimiter, separator; /* between cells, and between values; NUL keeps cells whole */
};

struct as_schema_column {
    const char *name;
    size_t position;
    struct as_vocabulary vocabulary; /* sealed, and borrowed */
};

/* A zeroed mapping has no columns, and stands for none. */
struct as_mapping {
    struct as_log_dialect dialect;
    struct as_schema_column *columns;
    size_t ncolumns;
    const char *label_column, *dense_columns; /* as options; NULL in a data folder's */

    /* Of one that was loaded */
    const char *path;
    struct as_safetensors *vocabularies;
    struct as_pool pool;
};

/* From a data folder. There is none if it was not made from a log, or, with a notice, has gone.
 * Free a mapping after a failure too. */
bool as_column_schema_load_folder(struct as_mapping *mapping, const char *folder,
                            const struct as_observer *observer, struct as_error *err);
bool as_column_schema_load(struct as_mapping *mapping, const char *path, struct as_error *err);
void as_column_schema_free(struct as_mapping *mapping);

/* Neighbouring columns that share a vocabulary store it once. */
bool as_column_schema_save(const struct as_mapping *mapping, const char *path, struct as_error *err);

/* The pieces, for whoever writes a data folder: members of "log", a table's "mapping", and the
 * tensor that this names by `number`, if its rule has one. */
void as_log_dialect_emit(struct as_log_dialect dialect, struct as_text *out);
void as_column_schema_emit_mapping(struct as_text *out, const char *key, size_t position,
                          const struct as_vocabulary *vocabulary, size_t number);
bool as_column_schema_add_tensor(struct as_safetensors_writer *writer, const struct as_vocabulary *vocabulary,
                           size_t number, struct as_error *err);

#endif
