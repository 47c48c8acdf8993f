/* The fields of a table list and their aliases. The JSON and CSV readers both set fields through
 * these functions, with every value as text. */
#ifndef AS_SHARDING_DATASET_CATALOG_FIELDS_H
#define AS_SHARDING_DATASET_CATALOG_FIELDS_H

#include "sharding/dataset/catalog.h"

enum as_catalog_field {
    AS_FIELD_NAME,
    AS_FIELD_ROWS,
    AS_FIELD_DIM,
    AS_FIELD_POOLING_FACTOR,
    AS_FIELD_DTYPE,
    AS_FIELD_POOLING,
    AS_FIELD_OPTIMIZER,
    AS_FIELD_WEIGHTED,
    AS_FIELD_ROWS_INFERRED,
    AS_FIELD_DIM_DRAWN,
    AS_FIELD_BINS,
    AS_FIELD_INDEX, /* only checked, since tables are identified by position */
    AS_FIELD_UNUSED,
    AS_FIELD_MODULE,
    AS_FIELD_EMBEDDING_NAME,
    AS_FIELD_BATCH_SIZE,
    AS_FIELD_BINS_BATCH_SIZE,
    AS_FIELD_FIRST_PRECISION,

    AS_FIELD_FIRST_CARRIED = AS_FIELD_FIRST_PRECISION + AS_QCOMMS,
    AS_FIELD_MANAGED_COLLISION = AS_FIELD_FIRST_CARRIED,
    AS_FIELD_FEATURE_PROCESSED,
    AS_FIELD_EXTRA_ROW_BYTES,
    AS_FIELD_PIN_DEVICE,
    AS_FIELD_MIN_PARTITION,
    AS_FIELD_CACHE_LOAD_FACTOR,
    AS_FIELD_CACHE_DTYPE,
    AS_FIELD_SHARDING_TYPES, /* this one and the next two are lists */
    AS_FIELD_COMPUTE_KERNELS,
    AS_FIELD_MISS_RATES,

    AS_FIELD_FIRST_BIN,
    AS_FIELD_UNKNOWN = AS_FIELD_FIRST_BIN + AS_BINS,
};

_Static_assert(AS_FIELD_FIRST_BIN - AS_FIELD_FIRST_CARRIED == AS_CARRIED_FIELDS,
               "a table has room for each carried field");

enum as_catalog_field as_catalog_field_find(const char *key);

/* Fails if a stored field occurs twice. `seen` has a bit for each field, and starts at 0. */
bool as_catalog_field_mark_seen(enum as_catalog_field field, const char *key, uint64_t *seen,
                                struct as_error *err);
/* Marks a field as seen, and sets it in the catalog's last table. */
bool as_catalog_field_set(struct as_catalog *catalog, enum as_catalog_field field, const char *key,
                          const char *text, uint64_t *seen, struct as_error *err);

/* Validate the last table once all its fields are set, and the catalog once it has all its
 * tables. */
bool as_catalog_check_last(const struct as_catalog *catalog, struct as_error *err);
bool as_catalog_check(struct as_catalog *catalog, const char *name, struct as_error *err);

#endif
