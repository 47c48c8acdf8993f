/* A column schema records how a log was parsed and how its values map to rows, so that another log
 * can be read the same way. A data folder stores it in table_configs.json and the vocabulary file.
 * A training run stores it in one vocabulary file, whose metadata holds JSON of the same shape. */
#ifndef AS_SHARDING_DATASET_COLUMN_SCHEMA_H
#define AS_SHARDING_DATASET_COLUMN_SCHEMA_H

#include "core/alloc.h"
#include "core/observer.h"
#include "formats/safetensors.h"
#include "sharding/dataset/value_separator.h"
#include "sharding/dataset/vocabulary.h"

struct as_log_dialect {
    bool has_header;
    char delimiter;          /* between cells */
    char default_separator;  /* for a stored mapping that has none of its own */
    struct as_list headings; /* of all columns; empty if they are only numbered, or not recorded */
};

struct as_schema_column {
    const char *name;
    size_t position;
    struct as_value_separator separator;
    struct as_vocabulary vocabulary; /* frozen, and not owned */
};

/* A zero-initialized schema has no columns, which means that there is no schema. */
struct as_column_schema {
    struct as_log_dialect dialect;
    struct as_schema_column *columns;
    size_t ncolumns;
    const char *label_column, *dense_columns; /* the options' values; NULL in a data folder */

    /* Set only in a schema that was loaded */
    const char *path;
    int64_t max_rows; /* as-import's --max-rows, or 0 */
    struct as_safetensors *vocabularies;
    struct as_mem_arena arena;
};

/* The schema is left empty if the folder was not made from a log, or, with a warning, if its files
 * are gone. Free a schema even after a failure. */
bool as_column_schema_load_folder(struct as_column_schema *schema, const char *folder,
                                  const struct as_observer *observer, struct as_error *err);
bool as_column_schema_load(struct as_column_schema *schema, const char *path, struct as_error *err);
void as_column_schema_free(struct as_column_schema *schema);

/* Writes the row of each value of a cell, and returns their number. Row ids must be valid. */
uint32_t as_schema_column_rows(const struct as_schema_column *column, const char *cell,
                               uint32_t *rows);

/* Adjacent columns that share a vocabulary store it once. */
bool as_column_schema_save(const struct as_column_schema *schema, const char *path,
                           struct as_error *err);

/* The parts of a schema, for writing a data folder: the members of "log", a table's "mapping"
 * object, and the tensors that the mapping refers to by `number`, of which there are up to two. */
void as_log_dialect_emit(struct as_log_dialect dialect, struct as_strbuf *out);
void as_column_schema_emit_mapping(struct as_strbuf *out, const char *key,
                                   const struct as_schema_column *column, size_t number);
bool as_column_schema_add_tensors(struct as_safetensors_writer *writer,
                                  const struct as_vocabulary *vocabulary, size_t number,
                                  struct as_error *err);

#endif
