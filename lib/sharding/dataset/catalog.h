/* A folder's list of tables. It is read from our table_configs.json, from AutoShard's or
 * NeuroShard's, or from a list that someone typed, in JSON or delimited text. */
#ifndef AS_SHARDING_DATASET_CATALOG_H
#define AS_SHARDING_DATASET_CATALOG_H

#include "formats/csv.h"
#include "sharding/plan/task.h"

#define AS_CATALOG_FILE "table_configs.json"
#define AS_CATALOG_FORMAT 1

struct as_table_config {
    struct as_feature feature; /* its id is the listing's position */
    int64_t rows;
    int64_t dim; /* 0 if not stated */
    struct as_traits traits;
    bool has_pooling_factor, rows_inferred, dim_drawn;
    const char *mapping; /* JSON: how a log's values become rows; or NULL */
};

/* A zeroed catalog is empty. Batch sizes are 0 where not stated. */
struct as_catalog {
    struct as_table_config *listings;
    size_t count, capacity;
    bool is_reordered; /* some table states an index that is not its position */
    int64_t batch_size, bins_batch_size;
    const char *source;      /* trace, log, list or synthetic, in a folder of ours; else NULL */
    const char *fingerprint; /* of the trace that was written with it, or NULL */
    const char *log;         /* JSON: how the log was read; or NULL */
    struct as_pool pool;
};

/* Appends a listing with nothing stated. Valid until the next is added. */
struct as_table_config *as_catalog_add(struct as_catalog *catalog, const char *name,
                                  struct as_error *err);
void as_catalog_free(struct as_catalog *catalog);

/* Whether a text input starts like JSON. */
bool as_catalog_is_json(struct as_input *input, bool *is_json, struct as_error *err);
/* Whether the reader's row is the header of a table list. */
bool as_catalog_is_header(const struct as_csv_reader *reader);

/* Free the catalog after a failure too. The second starts with the header as the reader's row. */
bool as_catalog_read_json(struct as_catalog *catalog, struct as_input *input,
                          const struct as_observer *observer, struct as_error *err);
bool as_catalog_read_csv(struct as_catalog *catalog, struct as_csv_reader *reader,
                          const struct as_observer *observer, struct as_error *err);
/* Either form, from a path. */
bool as_catalog_load(struct as_catalog *catalog, const char *path,
                     const struct as_observer *observer, struct as_error *err);

/* As table_configs.json, in the fields that AutoShard reads too. */
void as_catalog_emit(const struct as_catalog *catalog, struct as_text *out);

/* What a listing says besides its sizes, as members of an object. */
void as_table_config_emit_attributes(const struct as_table_config *listing, struct as_text *out);

#endif
