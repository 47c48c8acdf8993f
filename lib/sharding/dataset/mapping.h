/* How a log was read and how its values became rows, kept so that another log can be read alike.
 * A data folder holds this in its table list and its vocabulary file. A run's folder holds one
 * vocabulary file, with JSON of the table list's shape in its metadata. */
#ifndef AS_SHARDING_DATASET_MAPPING_H
#define AS_SHARDING_DATASET_MAPPING_H

#include "core/alloc.h"
#include "core/observer.h"
#include "formats/tensors.h"
#include "sharding/dataset/vocabulary.h"

struct as_dialect {
    bool has_header;
    char delimiter, separator; /* between cells, and between values; NUL keeps cells whole */
};

struct as_mapped_column {
    const char *name;
    size_t position;
    struct as_vocabulary vocabulary; /* sealed, and borrowed */
};

/* A zeroed mapping has no columns, and stands for none. */
struct as_mapping {
    struct as_dialect dialect;
    struct as_mapped_column *columns;
    size_t ncolumns;
    const char *label_column, *dense_columns; /* as options; NULL in a data folder's */

    /* Of one that was loaded */
    const char *path;
    struct as_tensors *vocabularies;
    struct as_pool pool;
};

/* From a data folder. There is none if it was not made from a log, or, with a notice, has gone.
 * Free a mapping after a failure too. */
bool as_mapping_load_folder(struct as_mapping *mapping, const char *folder,
                            const struct as_observer *observer, struct as_error *err);
bool as_mapping_load(struct as_mapping *mapping, const char *path, struct as_error *err);
void as_mapping_free(struct as_mapping *mapping);

/* Neighbouring columns that share a vocabulary store it once. */
bool as_mapping_save(const struct as_mapping *mapping, const char *path, struct as_error *err);

/* The pieces, for whoever writes a data folder: members of "log", a table's "mapping", and the
 * tensor that this names by `number`, if its rule has one. */
void as_dialect_emit(struct as_dialect dialect, struct as_text *out);
void as_mapping_emit_rule(struct as_text *out, const char *key, size_t position,
                          const struct as_vocabulary *vocabulary, size_t number);
bool as_mapping_add_tensor(struct as_tensors_writer *writer, const struct as_vocabulary *vocabulary,
                           size_t number, struct as_error *err);

#endif
