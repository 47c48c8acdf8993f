/* The catalog is a data folder's list of tables. It is read from our table_configs.json, from
 * AutoShard's or NeuroShard's, or from a user's list in JSON or CSV. */
#ifndef AS_SHARDING_DATASET_CATALOG_H
#define AS_SHARDING_DATASET_CATALOG_H

#include "formats/csv.h"
#include "sharding/dataset/dataset.h"
#include "sharding/plan/task.h"

#define AS_CATALOG_FORMAT 1

struct as_table_config {
    struct as_feature feature; /* its id is the table's position in the catalog */
    int64_t rows;
    int64_t dim; /* 0 if not stated */
    struct as_table_settings settings;
    bool has_pooling_factor, rows_inferred, dim_drawn;
    const char *mapping; /* JSON that maps a log's values to rows, or NULL */
};

/* A zero-initialized catalog is empty. A batch size of 0 was not stated. */
struct as_catalog {
    struct as_table_config *tables;
    size_t count, capacity;
    bool is_reordered; /* some table states an index that is not its position */
    int64_t batch_size, bins_batch_size;
    const char *source;      /* trace, log, list or synthetic; NULL if we did not write it */
    const char *fingerprint; /* of the trace that was written with it, or NULL */
    const char *log;         /* JSON that says how the log was parsed, or NULL */
    struct as_mem_arena arena;
};

/* Appends a table with nothing stated. The pointer is valid until the next table is added. */
struct as_table_config *as_catalog_add(struct as_catalog *catalog, const char *name,
                                       struct as_error *err);
void as_catalog_free(struct as_catalog *catalog);

/* Whether a text input starts like JSON. */
bool as_catalog_is_json(struct as_input *input, bool *is_json, struct as_error *err);
/* Whether the reader's current row is the header of a table list. */
bool as_catalog_is_header(const struct as_csv_reader *reader);

/* Free the catalog even after a failure. The CSV reader must be at the header row. */
bool as_catalog_read_json(struct as_catalog *catalog, struct as_input *input,
                          const struct as_observer *observer, struct as_error *err);
bool as_catalog_read_csv(struct as_catalog *catalog, struct as_csv_reader *reader,
                         const struct as_observer *observer, struct as_error *err);
/* Opens a path and reads it as JSON or CSV, according to its content. */
bool as_catalog_load(struct as_catalog *catalog, const char *path,
                     const struct as_observer *observer, struct as_error *err);

/* Writes table_configs.json, with the field names that AutoShard reads. */
void as_catalog_emit(const struct as_catalog *catalog, struct as_strbuf *out);

/* Writes a table's settings, rows_inferred and dim_drawn as members of an open JSON object. */
void as_table_config_emit_attributes(const struct as_table_config *table, struct as_strbuf *out);

#endif
