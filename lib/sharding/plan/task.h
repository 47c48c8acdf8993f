/* A task: the embedding tables to shard, and the batch that reads them. */
#ifndef AS_SHARDING_PLAN_TASK_H
#define AS_SHARDING_PLAN_TASK_H

#include "cluster/topology.h"
#include "core/alloc.h"
#include "core/json.h"
#include "core/observer.h"
#include "core/strbuf.h"
#include "kernels/embedding_bags.h"

#define AS_DEFAULT_BATCH 65536
#define AS_MAX_BATCH (1 << 26)
#define AS_MAX_TABLES 1000000
#define AS_MAX_ROWS ((int64_t)1 << 40)
#define AS_MAX_DIM 65536
#define AS_MAX_POOLING 1e6

/* The reuse histogram of a batch's distinct ids. Bin 0 is the fraction that occur once, bin k the
 * fraction that occur more than 2^(k-1) and up to 2^k times, and the last bin the rest. */
#define AS_BINS 17

/* The names in records of the enums in kernels/embedding_bags.h. Each list ends with NULL. */
extern const char *const as_dtype_names[], *const as_pooling_names[];

/* Settings that a task gives to all of its tables, and that a table may override. */
#define AS_UNSET (-1)
struct as_table_settings {
    int dtype, pooling, optimizer, weighted;
};

struct as_table_settings as_table_settings_unset(void);
/* Overwrites the settings that are present in `object`. */
bool as_table_settings_read(const cJSON *object, struct as_table_settings *settings,
                            struct as_error *err);
void as_table_settings_emit(struct as_table_settings settings, struct as_strbuf *out);

/* TorchRec's sharding types. */
enum as_sharding {
    AS_TABLE_WISE,
    AS_COLUMN_WISE,
    AS_TABLE_COLUMN_WISE,
    AS_ROW_WISE,
    AS_TABLE_ROW_WISE,
    AS_GRID_SHARD,
    AS_DATA_PARALLEL,
};
#define AS_SHARDING_TYPES (AS_DATA_PARALLEL + 1)
extern const char *const as_sharding_names[];
/* Sets of sharding types, as bit masks. */
#define AS_TYPE(type) (1U << (type))
#define AS_ALL_TYPES (AS_TYPE(AS_SHARDING_TYPES) - 1)
#define AS_ROW_TYPES (AS_TYPE(AS_ROW_WISE) | AS_TYPE(AS_TABLE_ROW_WISE) | AS_TYPE(AS_GRID_SHARD))

/* FBGEMM's kernels accept twice as many columns, but have been reported to return them zeroed. */
#define AS_MAX_SHARD_DIM 1024

/* A sparse feature: one stream of ids into a table. */
struct as_feature {
    const char *name; /* or NULL */
    int64_t id;       /* its index in the trace, or -1 */
    double pooling_factor;
    double bins[AS_BINS]; /* all zero for uniform ids */
    int64_t bins_batch_size;
};

struct as_table {
    const char *name; /* or NULL */
    int64_t rows, dim;
    enum as_dtype dtype;
    enum as_pooling pooling;
    enum as_optimizer optimizer; /* SGD by default */
    bool has_optimizer;          /* whether the record names one */
    bool weighted;
    struct as_feature *features; /* at least one */
    size_t nfeatures;

    /* The user's own timing and constraints. They are not part of the task's content hash. */
    bool has_cost, is_pinned;
    double cost_ms;
    int64_t pin_device;
    unsigned types; /* the allowed sharding types; 0 if not given */
};

struct as_task {
    int64_t batch_size;
    const char *data_dir, *trace_fingerprint; /* or NULL */
    struct as_table *tables;
    size_t ntables;
    bool trains;         /* some table names an optimizer */
    int64_t dense_bytes; /* memory of the rest of the model, on every device */
    uint64_t content;    /* a hash of the batch size and the tables */
    struct as_mem_arena arena;
};

/* The task borrows nothing from the record. Free it after a failure too. */
bool as_task_read(struct as_task *task, const cJSON *record, const struct as_observer *observer,
                  struct as_error *err);
void as_task_free(struct as_task *task);

size_t as_task_features(const struct as_task *task); /* counted over all tables */

/* Writes a record's "tables" with shapes, pooling and features, but no bins, dtype or optimizer. */
void as_tables_emit(const struct as_table *tables, size_t count, struct as_strbuf *out);

/* Summed over the table's features. */
double as_table_pooling_factor(const struct as_table *table);

/* Whether TorchRec trains such a shard correctly. It returns overly wide rows zeroed, and one
 * mean-pooled table sharded by rows makes it divide the whole collection's outputs by the wrong
 * lengths. */
static inline bool as_torchrec_supports(const struct as_table *table, enum as_sharding type,
                                        int64_t cols)
{
    return cols <= AS_MAX_SHARD_DIM && !(table->pooling == AS_MEAN && AS_TYPE(type) & AS_ROW_TYPES);
}

/* The bins must add up to 1, or all be 0. */
bool as_bins_check(const double bins[AS_BINS], struct as_error *err);
double as_bins_total(const double bins[AS_BINS]);

/* How messages name a table: "table 3 (C18)". */
struct as_label {
    char text[128];
};
struct as_label as_table_label(const struct as_task *task, size_t position);

#endif
