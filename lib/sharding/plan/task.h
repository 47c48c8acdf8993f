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
/* The dtypes that a table may have: those above, and then the quantized ones. */
enum { AS_INT8 = AS_BF16 + 1, AS_INT4, AS_INT2 };
extern const char *const as_table_dtype_names[];

/* TorchRec's quantized communication has a codec for each of these. */
enum as_qcomm {
    AS_QCOMM_FORWARD,
    AS_QCOMM_BACKWARD,
    AS_QCOMM_REDUCE_SCATTER_FORWARD,
    AS_QCOMM_REDUCE_SCATTER_BACKWARD,
    AS_QCOMMS,
};
enum as_precision {
    AS_PRECISION_FP32,
    AS_PRECISION_FP16,
    AS_PRECISION_BF16,
    AS_PRECISION_FP8,
    AS_PRECISION_INT8,
    AS_PRECISION_MX4,
};
extern const char *const as_precision_names[];

/* Settings that a task gives to all of its tables, and that a table may override. */
#define AS_UNSET (-1)
struct as_table_settings {
    int dtype, pooling, optimizer, weighted;
    int precisions[AS_QCOMMS];
};

struct as_table_settings as_table_settings_unset(void);
/* Overwrites the settings that are present in `object`. */
bool as_table_settings_read(const cJSON *object, struct as_table_settings *settings,
                            struct as_error *err);
void as_table_settings_emit(struct as_table_settings settings, struct as_strbuf *out);
struct as_table;
/* Sets a table's fields. The defaults are fp16, sum pooling and SGD. */
void as_table_settings_apply(struct as_table_settings settings, struct as_table *table);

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

/* TorchRec's compute kernels. A fused kernel updates the rows in its backward pass. A dense one
 * returns a gradient for every row, and leaves the update to the dense optimizer. The UVM kernels
 * are fused too, but their weights are in host memory, with or without a cache on the device. */
enum as_compute_kernel { AS_KERNEL_FUSED, AS_KERNEL_DENSE, AS_KERNEL_UVM, AS_KERNEL_UVM_CACHING };
extern const char *const as_compute_kernel_names[];
/* Sets of kernels, as bit masks. */
#define AS_KERNEL(kernel) (1U << (kernel))
#define AS_UVM_KERNELS (AS_KERNEL(AS_KERNEL_UVM) | AS_KERNEL(AS_KERNEL_UVM_CACHING))

/* The share of lookups that miss an LRU cache which holds a fraction of the table's rows. */
struct as_miss_rate_point {
    double load_factor, miss_rate;
};

/* FBGEMM's kernels accept twice as many columns, but have been reported to return them zeroed. */
#define AS_MAX_SHARD_DIM 1024

/* A sparse feature: one stream of ids into a table. */
struct as_feature {
    const char *name; /* or NULL */
    int64_t id;       /* its index in the trace, or -1 */
    double pooling_factor;
    double bins[AS_BINS]; /* all zero for uniform ids */
    int64_t bins_batch_size;
    double batch_ratio; /* its own batch size over the task's; 0 if it has none of its own */
};

/* What the user has stated about a table's placement. It is not part of the task's content hash. */
struct as_table_constraints {
    bool is_pinned;
    int64_t pin_device;
    unsigned types, kernels;               /* those allowed; 0 if not given */
    int64_t min_partition;                 /* the narrowest column shard */
    double cache_load_factor;              /* if it is cached; 0 leaves the size to the planner */
    struct as_miss_rate_point *miss_rates; /* by rising load factor */
    size_t nmiss_rates;
};

/* The bytes that TorchRec's storage estimator counts under the job's pipeline. */
struct as_torchrec_bytes {
    double weight;        /* with its optimizer state; 0 if not given */
    bool has_buffers;     /* these then replace our own count: */
    double id, cached_id; /* the second is added under a cache */
    double output;        /* for each value */
};

struct as_table {
    const char *name;   /* or NULL */
    const char *module; /* the path of its collection in the model, or NULL */
    /* The tables of one collection share their collectives and kernels. A task numbers them from 0,
     * and keeps a module's pooled and unpooled tables apart. */
    size_t collection;
    int64_t rows, dim;
    bool has_inferred_rows; /* they were counted in data, so other data may need more */
    enum as_dtype dtype;    /* fp16 if it is quantized */
    int quantized_bits;     /* of a weight; 0 unless it is quantized */
    enum as_pooling pooling;
    unsigned optimizer; /* an index of as_optimizers; SGD by default */
    bool has_optimizer; /* whether the record names one */
    bool weighted, is_feature_processed, has_managed_collisions;
    bool is_inference;             /* as its task is */
    double extra_row_bytes;        /* on the device: a managed-collision map, or counters */
    int cache_bits;                /* of a cached weight; 0 for FBGEMM's default */
    bool has_prefetch_pipeline;    /* its cache is filled a step ahead, on another stream */
    double qcomm_bytes[AS_QCOMMS]; /* of an exchanged value; 0 without a codec */
    struct as_feature *features;   /* at least one */
    size_t nfeatures;
    enum as_precision precisions[AS_QCOMMS]; /* of the codecs; fp32 without one */

    struct as_torchrec_bytes torchrec_bytes;

    bool has_cost; /* the user's own timing, which is not part of the content hash */
    double cost_ms;
    struct as_table_constraints constraints;
};

struct as_task {
    /* Under 2D parallelism, each sharding group holds the whole model and reads its share of the
     * job's batch. A plan is for one group, so batch_size is that share. Otherwise both are equal.
     */
    int64_t batch_size, job_batch_size;
    const char *data_dir, *trace_fingerprint; /* or NULL */
    struct as_table *tables;
    size_t ntables, ncollections;
    bool trains;         /* some table names an optimizer */
    bool is_inference;   /* there is no backward pass */
    int64_t dense_bytes; /* memory of the rest of the model, on every device */
    bool has_input_bytes;
    int64_t input_bytes; /* replaces our allowance for the input batches on every device */
    uint64_t content;    /* a hash of the batch size and the tables */
    struct as_mem_arena arena;
};

/* The task borrows nothing from the record. It takes the number of sharding groups from the
 * record's plan. Free it after a failure too. */
bool as_task_read(struct as_task *task, const cJSON *record, const struct as_observer *observer,
                  struct as_error *err);
void as_task_free(struct as_task *task);

size_t as_task_features(const struct as_task *task); /* counted over all tables */

/* Writes a record's "tables" with shapes, pooling and features, but no bins, dtype or optimizer. */
void as_tables_emit(const struct as_table *tables, size_t count, struct as_strbuf *out);

static inline void as_task_set_sharding_groups(struct as_task *task, int64_t groups)
{
    task->batch_size = AS_CEIL_DIV(task->job_batch_size, AS_MAX(groups, 1));
}

/* Whether the record says enough about what will run to count a whole step's memory. */
static inline bool as_task_defines_step(const struct as_task *task)
{
    return task->trains || task->is_inference;
}

static inline bool as_table_may_grow(const struct as_table *table)
{
    return table->has_inferred_rows && table->rows > 0;
}

/* A feature's bags for each sample of the task's batch: 1, unless it has its own batch size. */
static inline double as_feature_bags(const struct as_feature *feature)
{
    return feature->batch_ratio > 0 ? feature->batch_ratio : 1;
}

/* A feature's bags among `samples` samples of the task's batch. */
int64_t as_feature_samples(const struct as_feature *feature, int64_t samples);

/* The bags and the ids for each sample of the task's batch, over all of the table's features. */
double as_table_bags(const struct as_table *table);
double as_table_pooling_factor(const struct as_table *table);

const char *as_table_dtype_name(const struct as_table *table);
/* The bytes of the weights in one row of a shard. */
double as_weight_row_bytes(const struct as_table *table, int64_t cols);

/* The bins must add up to 1, or all be 0. */
bool as_bins_check(const double bins[AS_BINS], struct as_error *err);
double as_bins_total(const double bins[AS_BINS]);

/* How messages name a table: "table 3 (C18)", or with a module "table 3 (towers.user.C18)". */
struct as_label {
    char text[128];
};
struct as_label as_table_label(const struct as_task *task, size_t position);

#endif
