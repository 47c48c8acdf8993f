/* The catalog is a data folder's list of tables. It is read from our table_configs.json, from
 * AutoShard's or NeuroShard's, or from a user's list in JSON or CSV. */
#ifndef AS_SHARDING_DATASET_CATALOG_H
#define AS_SHARDING_DATASET_CATALOG_H

#include "core/names.h"
#include "formats/csv.h"
#include "sharding/dataset/dataset.h"
#include "sharding/plan/task.h"

#define AS_CATALOG_FORMAT 1

/* The fields of a record's table that a catalog only carries, such as its constraints. */
#define AS_CARRIED_FIELDS 10

/* An entry of the catalog: one feature, and the table that it reads. Entries with the same module
 * and table name are the features of one shared table. */
struct as_table_config {
    struct as_feature feature;  /* its id is the entry's position in the catalog */
    const char *module;         /* or NULL */
    const char *embedding_name; /* the table's name; NULL if that is the feature's */
    size_t first, next;         /* the table's first entry, and its next one or else 0 */
    int64_t rows;
    int64_t dim;                         /* 0 if not stated */
    int64_t batch_size, bins_batch_size; /* the feature's own; 0 for the catalog's */
    struct as_table_settings settings;
    const char *carried[AS_CARRIED_FIELDS]; /* each a member of a JSON object, or NULL */
    bool has_pooling_factor, rows_inferred, dim_drawn;
    const char *mapping; /* JSON that maps a log's values to rows, or NULL */
};

/* A zero-initialized catalog is empty. A batch size of 0 was not stated. */
struct as_catalog {
    struct as_table_config *tables;
    size_t count, capacity;
    bool may_lack_rows; /* set before reading to accept a table without rows, which then has -1 */
    bool is_reordered;  /* some table states an index that is not its position */
    bool is_inference;
    int64_t batch_size, bins_batch_size;
    const char *source;      /* as in autoshard-folder(5); NULL if we did not write it */
    const char *fingerprint; /* of the trace that was written with it, or NULL */
    const char *log;         /* JSON that says how the log was parsed, or NULL */
    struct as_mem_arena arena;
};

/* Appends a table with nothing stated. The pointer is valid until the next table is added. */
struct as_table_config *as_catalog_add(struct as_catalog *catalog, const char *name,
                                       struct as_error *err);
void as_catalog_free(struct as_catalog *catalog);

/* Links the entries of each shared table. Fails if they disagree, or if a module has a feature's
 * name twice. The readers call it themselves. */
bool as_catalog_link(struct as_catalog *catalog, struct as_error *err);

static inline const char *as_table_config_name(const struct as_table_config *table)
{
    return table->embedding_name ? table->embedding_name : table->feature.name;
}

/* The column that a listed table is named after, or else columns.count. The name may differ as
 * as_column_name_equal allows, and may be t_COLUMN as in TorchRec's DLRM, or COLUMN_emb as in
 * TorchEasyRec. */
size_t as_table_config_find_column(const struct as_table_config *table, struct as_list columns);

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

/* These write members of an open JSON object. The attributes are all that an entry says of its
 * table but the name and the shape. The batch sizes are the feature's own. */
void as_table_config_emit_attributes(const struct as_table_config *table, struct as_strbuf *out);
void as_table_config_emit_batch_sizes(const struct as_table_config *table, struct as_strbuf *out);

#endif
