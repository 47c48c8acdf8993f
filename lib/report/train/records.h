/* Reads and checks as-run's records one at a time. A number that is absent or not finite is NaN. */
#ifndef AS_REPORT_TRAIN_RECORDS_H
#define AS_REPORT_TRAIN_RECORDS_H

#include "report/fields.h"

enum as_run_metric {
    AS_METRIC_EPOCH,
    AS_METRIC_LOSS,
    AS_METRIC_ACCURACY,
    AS_METRIC_LR,
    AS_METRIC_GRAD_NORM,
    AS_METRIC_SKIPPED,
    AS_METRIC_LOSS_SCALE,
    AS_METRIC_VALID_LOSS,
    AS_METRIC_VALID_PPL,
    AS_METRIC_AUC,
    AS_METRIC_HR10,
    AS_METRIC_NDCG10,
    AS_METRIC_TOP1,
    AS_RUN_METRICS,
};

struct as_run_metric_info {
    const char *key, *name; /* the record's field, and the column heading */
    double max;
    const char *best_key; /* for an evaluation metric, the end record's field; else NULL */
};
extern const struct as_run_metric_info as_run_metrics[AS_RUN_METRICS];

/* Records may give any names to the phases of an iteration and to the items of memory. Each name is
 * interned as an id, which is the same in all runs. */
#define AS_MAX_INTERNED_NAMES 64
struct as_interned_names {
    const char *names[AS_MAX_INTERNED_NAMES];
    size_t count;
};

struct as_named_values {
    double *values; /* by name id */
    size_t count;   /* the number of names that were known when it was read */
};
/* Returns NaN for a name that the record did not have. */
double as_named_value(struct as_named_values values, size_t name_id);

/* The speed of the iterations since the previous log entry. */
struct as_run_speed {
    enum as_timing_kind timing;
    double iterations, ms, samples_per_second;
    struct as_named_values phases_ms;
};

/* A log entry: the train and eval records of one iteration, merged. */
struct as_run_entry {
    int64_t iteration;
    bool has_train, has_diverged; /* diverged: the reported loss was not finite */
    double metrics[AS_RUN_METRICS];
    struct as_run_speed speed;
};

/* One rank's memory. */
struct as_run_footprint {
    int64_t rank;
    struct as_named_values bytes; /* predicted for each item */
    double total_bytes;           /* predicted */
    double peak_bytes;            /* measured */
};

/* A start record. A string that it lacks is empty, and a number negative. */
struct as_run_setup {
    bool has_start_record, is_resumed, is_dry_run, shares_cores;
    const char *model, *mode, *hardware, *backend, *kernels, *transport, *precision;
    const char *source, *data, *plan;
    const char *compression; /* its label */
    bool is_dense;           /* no compression, or one that sends every value unchanged */
    int64_t iteration, iterations, ranks, zero_stage, batch, parameters;
    int64_t samples, held_out, users, items;
    double popularity_hr10;
};

enum as_run_ending { AS_NOT_ENDED = -1, AS_ENDED_DONE, AS_ENDED_AT_INTERVAL, AS_ENDED_INTERRUPTED };

struct as_run_end {
    int ending;
    struct as_run_entry last; /* its speed has only a timing and a throughput */
    double best[AS_RUN_METRICS], seconds, relative_volume;
};

struct as_run_checkpoint {
    int64_t iteration;
    const char *path;
};

/* Owns the strings and arrays of all that is read. A zeroed store is empty. Clear its arena at the
 * end. */
struct as_run_store {
    struct as_interned_names phases, memory_items;
    struct as_mem_arena arena;
};

bool as_is_run_record(const cJSON *record);

/* If `start` is NULL, every field of the setup is unknown. */
bool as_run_setup_read(struct as_run_setup *s, const cJSON *start, struct as_run_store *store,
                       struct as_error *err);
bool as_run_entry_read(struct as_run_entry *entry, const cJSON *record, struct as_run_store *store,
                       struct as_error *err);
bool as_run_checkpoint_read(struct as_run_checkpoint *checkpoint, const cJSON *record,
                            struct as_run_store *store, struct as_error *err);
bool as_run_footprint_read(struct as_run_footprint *footprint, const cJSON *record,
                           struct as_run_store *store, struct as_error *err);
bool as_run_end_read(struct as_run_end *end, const cJSON *record, struct as_run_store *store,
                     struct as_error *err);

#endif
