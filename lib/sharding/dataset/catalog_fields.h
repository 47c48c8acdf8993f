/* The fields of a table list, by all their names. Its JSON and its delimited text are both read
 * through here, with every value as text. */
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
    AS_FIELD_INDEX, /* only noted: tables are found by position */
    AS_FIELD_UNUSED,
    AS_FIELD_FIRST_BIN,
    AS_FIELD_UNKNOWN = AS_FIELD_FIRST_BIN + AS_BINS,
};

enum as_catalog_field as_catalog_field_find(const char *heading);

/* Fails if a field that is kept comes twice. `seen` has a bit for each, and starts at 0. */
bool as_catalog_field_mark_seen(enum as_catalog_field field, const char *heading, uint32_t *seen, struct as_error *err);
/* Claims and sets a field of the catalog's last listing. */
bool as_catalog_field_set(struct as_catalog *catalog, enum as_catalog_field field, const char *heading,
                  const char *text, uint32_t *seen, struct as_error *err);

/* Once all of a listing's fields are set, and once all listings are. */
bool as_table_config_check(const struct as_table_config *listing, struct as_error *err);
bool as_catalog_check(struct as_catalog *catalog, const char *name, struct as_error *err);

#endif
