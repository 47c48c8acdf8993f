/* A task: the embedding tables to be laid across devices, and the batch that reads them. */
#ifndef AS_SHARDING_PLAN_TASK_H
#define AS_SHARDING_PLAN_TASK_H

#include "cluster/topology.h"
#include "core/alloc.h"
#include "core/json.h"
#include "core/observer.h"
#include "core/text.h"
#include "kernels/bags.h"

#define AS_DEFAULT_BATCH 65536
#define AS_MAX_BATCH (1 << 26)
#define AS_MAX_TABLES 1000000
#define AS_MAX_ROWS ((int64_t)1 << 40)
#define AS_MAX_DIM 65536
#define AS_MAX_POOLING 1e6

/* Bin 0 is the share of a batch's distinct ids that occur once, bin k of those that occur more
 * than 2^(k-1) and up to 2^k times, and the last of all that occur more often. */
#define AS_BINS 17

/* As records spell the enums of kernels/bags.h. Each list ends with NULL. */
extern const char *const as_dtype_names[], *const as_pooling_names[];

/* The settings that may stand on a task or on a table, which wins. */
#define AS_UNSET (-1)
struct as_table_settings {
    int dtype, pooling, optimizer, weighted;
};

struct as_table_settings as_table_settings_unset(void);
/* Overwrites those that `object` states. */
bool as_table_settings_read(const cJSON *object, struct as_table_settings *traits, struct as_error *err);
void as_table_settings_emit(struct as_table_settings traits, struct as_text *out);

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
/* Sets of them, as bits. */
#define AS_TYPE(type) (1U << (type))
#define AS_ALL_TYPES (AS_TYPE(AS_SHARDING_TYPES) - 1)
#define AS_ROW_TYPES (AS_TYPE(AS_ROW_WISE) | AS_TYPE(AS_TABLE_ROW_WISE) | AS_TYPE(AS_GRID_SHARD))

/* FBGEMM's kernels take twice as many columns, but have been reported to return them zeroed. */
#define AS_MAX_SHARD_DIM 1024

/* One stream of ids into a table. */
struct as_feature {
    const char *name; /* or NULL */
    int64_t id;       /* its place in the trace, or -1 */
    double pooling_factor;
    double bins[AS_BINS]; /* all zero for uniform ids */
    int64_t bins_batch_size;
};

struct as_table {
    const char *name; /* or NULL */
    int64_t rows, dim;
    enum as_dtype dtype;
    enum as_pooling pooling;
    enum as_optimizer optimizer; /* SGD unless stated */
    bool has_optimizer;          /* whether it is stated */
    bool weighted;
    struct as_feature *features; /* at least one */
    size_t nfeatures;

    /* What the user tells the planner. None of it counts as the task's content. */
    bool has_cost, is_pinned;
    double cost_ms;
    int64_t pin_device;
    unsigned types; /* that it may take; 0 if not stated */
};

struct as_task {
    int64_t batch_size;
    const char *data_dir, *trace_fingerprint; /* or NULL */
    struct as_table *tables;
    size_t ntables;
    bool trains;         /* some table states an optimizer */
    int64_t dense_bytes; /* that the rest of the model takes on every device */
    uint64_t content;    /* a hash of the batch and the tables: equal tasks have equal ones */
    struct as_pool pool;
};

/* The task borrows nothing from the record. Free it after a failure too. */
bool as_task_read(struct as_task *task, const cJSON *record, const struct as_observer *observer,
                  struct as_error *err);
void as_task_free(struct as_task *task);

size_t as_task_features(const struct as_task *task); /* of all its tables */

/* As a record's "tables": their shapes, pooling and features, but no bins, precision or optimizer.
 */
void as_tables_emit(const struct as_table *tables, size_t count, struct as_text *out);

/* Summed over the table's features. */
double as_table_pooling_factor(const struct as_table *table);

/* Whether TorchRec trains such a shard correctly. It returns wide rows zeroed, and one mean-pooled
 * table that is cut by rows makes it divide the whole collection's outputs by the wrong lengths. */
static inline bool as_torchrec_supports(const struct as_table *table, enum as_sharding type,
                                      int64_t cols)
{
    return cols <= AS_MAX_SHARD_DIM && !(table->pooling == AS_MEAN && AS_TYPE(type) & AS_ROW_TYPES);
}

/* Shares must add up to 1, or all be 0. */
bool as_bins_check(const double bins[AS_BINS], struct as_error *err);
double as_bins_total(const double bins[AS_BINS]);

/* How messages name a table: "table 3 (C18)". */
struct as_label {
    char text[128];
};
struct as_label as_table_label(const struct as_task *task, size_t position);

#endif
