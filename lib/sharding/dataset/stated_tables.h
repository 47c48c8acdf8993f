/* What the user states about the tables that a file's columns read: their sizes or their whole
 * list, and which columns hold row numbers. Every importer of ids makes its tables through this. */
#ifndef AS_SHARDING_DATASET_STATED_TABLES_H
#define AS_SHARDING_DATASET_STATED_TABLES_H

#include "core/names.h"
#include "sharding/dataset/folder.h"

/* A number that is 0, or a string that is NULL, was not given. */
struct as_table_options {
    int64_t num_embeddings;
    const char *num_embeddings_per_feature;
    const char *table_configs; /* the path of a table list */
    const char *row_ids;       /* "all", "none" or names of columns */
};

struct as_stated_tables {
    const struct as_table_options *options;
    struct as_folder_writer *folder;
    struct as_catalog list; /* empty if there is none; the folder's catalog borrows its strings */
    int64_t *sizes;         /* one for each column */
    size_t nsizes;
    struct as_list row_id_columns;

    size_t *columns; /* for each table of the folder, once they are added */
    bool has_outside_ids;
    bool infers_from_ids,
        infers_from_values; /* how importers found the rows that were not stated */
};

/* Free them even after a failure, and only after the folder is committed. */
bool as_stated_tables_load(struct as_stated_tables *stated, const struct as_table_options *options,
                           struct as_folder_writer *folder, struct as_error *err);
void as_stated_tables_free(struct as_stated_tables *stated);

/* Whether every table will have a stated size. */
bool as_stated_tables_have_sizes(const struct as_stated_tables *stated);

/* Adds the tables that read these columns to the folder. A trace's columns have NULL names. If
 * there is a list, a column that it lacks gets a table only with `keeps_unlisted`. A table of
 * unknown size is marked rows_inferred, and starts with one row. */
bool as_stated_tables_add(struct as_stated_tables *stated, struct as_list columns,
                          bool keeps_unlisted, struct as_error *err);

/* Fails if --row-ids names a column that is not among these. */
bool as_stated_tables_check_row_ids(const struct as_stated_tables *stated, struct as_list columns,
                                    struct as_error *err);
bool as_stated_tables_has_row_ids(const struct as_stated_tables *stated, const char *column,
                                  bool by_default);

/* A line or a sample of a file. Messages print its three parts in order. */
struct as_id_place {
    const char *file, *separator;
    int64_t number;
};

/* Takes note of a row id. A table whose rows are inferred grows to hold it. An id outside a stated
 * size is left to be taken modulo that, with one warning for the whole import. */
bool as_stated_tables_admit_id(struct as_stated_tables *stated, struct as_table_config *table,
                               int64_t id, struct as_id_place place, struct as_error *err);

#endif
