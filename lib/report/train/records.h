/* as-run's records, each read and checked by itself. A figure that is absent or not finite is NaN.
 */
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
    const char *key, *name; /* in records, and for people */
    double most;
    const char *best_key; /* a metric's, in the end record; else NULL */
};
extern const struct as_run_metric_info as_run_metrics[AS_RUN_METRICS];

/* The phases of an iteration and the items of memory are open-ended. Each name gets a number, which
 * holds for all runs. */
#define AS_MAX_INTERNED_NAMES 64
struct as_interned_names {
    const char *names[AS_MAX_INTERNED_NAMES];
    size_t count;
};

struct as_named_values {
    double *values; /* by term */
    size_t count;   /* the terms that were known then */
};
double as_named_value(struct as_named_values amounts, size_t term);

/* How fast the iterations since the last report went. */
struct as_run_speed {
    enum as_run_timing timing;
    double iterations, ms, samples_per_second;
    struct as_named_values phases_ms;
};

/* What the train and eval records say of one iteration. */
struct as_run_entry {
    int64_t iteration;
    bool has_train, has_diverged; /* the latter: a loss was reported, and was not finite */
    double scores[AS_RUN_METRICS];
    struct as_run_speed pace;
};

struct as_run_footprint {
    int64_t rank;
    struct as_named_values bytes; /* predicted, like the total */
    double total_bytes, peak_bytes;
};

/* From a start record. Strings are empty and numbers negative where it does not say. */
struct as_run_setup {
    bool is_stated, is_resumed, is_dry, shares_cores;
    const char *model, *mode, *hardware, *backend, *kernels, *carrier, *precision;
    const char *source, *data, *plan;
    const char *compression; /* its label */
    bool is_dense;           /* it has none, or one that sends everything as it is */
    int64_t iteration, iterations, ranks, zero_stage, batch, parameters;
    int64_t samples, held_out, users, items;
    double popularity_hr10;
};

enum as_run_ending { AS_NOT_ENDED = -1, AS_ENDED_DONE, AS_ENDED_AT_INTERVAL, AS_ENDED_INTERRUPTED };

struct as_run_end {
    int ending;
    struct as_run_entry last; /* its pace has only a timing and a rate */
    double best[AS_RUN_METRICS], seconds, relative_volume;
};

struct as_run_checkpoint {
    int64_t iteration;
    const char *path;
};

/* Holds all that is read points at. Zeroed, it is ready; clear its pool at the end. */
struct as_run_store {
    struct as_interned_names phases, memory_items;
    struct as_pool pool;
};

bool as_is_run_record(const cJSON *record);

/* With no record, the setup is that of a run of which nothing is known. */
bool as_run_setup_read(struct as_run_setup *s, const cJSON *start, struct as_run_store *store,
                   struct as_error *err);
bool as_run_entry_read(struct as_run_entry *moment, const cJSON *record, struct as_run_store *store,
                    struct as_error *err);
bool as_run_checkpoint_read(struct as_run_checkpoint *saving, const cJSON *record, struct as_run_store *store,
                    struct as_error *err);
bool as_run_footprint_read(struct as_run_footprint *print, const cJSON *record,
                       struct as_run_store *store, struct as_error *err);
bool as_run_end_read(struct as_run_end *end, const cJSON *record, struct as_run_store *store,
                     struct as_error *err);

#endif
