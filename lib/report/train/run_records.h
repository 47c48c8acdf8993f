/* as-run's records, each read and checked by itself. A figure that is absent or not finite is NaN.
 */
#ifndef AS_REPORT_TRAIN_RUN_RECORDS_H
#define AS_REPORT_TRAIN_RUN_RECORDS_H

#include "report/render/members.h"

enum as_run_score {
    AS_SCORE_EPOCH,
    AS_SCORE_LOSS,
    AS_SCORE_ACCURACY,
    AS_SCORE_LR,
    AS_SCORE_GRAD_NORM,
    AS_SCORE_SKIPPED,
    AS_SCORE_LOSS_SCALE,
    AS_SCORE_VALID_LOSS,
    AS_SCORE_VALID_PPL,
    AS_SCORE_AUC,
    AS_SCORE_HR10,
    AS_SCORE_NDCG10,
    AS_SCORE_TOP1,
    AS_SCORES,
};

struct as_score_kind {
    const char *key, *name; /* in records, and for people */
    double most;
    const char *best_key; /* a metric's, in the end record; else NULL */
};
extern const struct as_score_kind as_score_kinds[AS_SCORES];

/* The phases of an iteration and the items of memory are open-ended. Each name gets a number, which
 * holds for all runs. */
#define AS_MOST_TERMS 64
struct as_run_terms {
    const char *names[AS_MOST_TERMS];
    size_t count;
};

struct as_amounts {
    double *values; /* by term */
    size_t count;   /* the terms that were known then */
};
double as_amount(struct as_amounts amounts, size_t term);

/* How fast the iterations since the last report went. */
struct as_speed {
    enum as_run_timing timing;
    double iterations, ms, samples_per_second;
    struct as_amounts phases_ms;
};

/* What the train and eval records say of one iteration. */
struct as_moment {
    int64_t iteration;
    bool has_train, has_diverged; /* the latter: a loss was reported, and was not finite */
    double scores[AS_SCORES];
    struct as_speed pace;
};

struct as_run_footprint {
    int64_t rank;
    struct as_amounts bytes; /* predicted, like the total */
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

enum as_run_ending { AS_UNENDED = -1, AS_ENDED_DONE, AS_ENDED_AT_INTERVAL, AS_ENDED_INTERRUPTED };

struct as_run_end {
    int ending;
    struct as_moment last; /* its pace has only a timing and a rate */
    double best[AS_SCORES], seconds, relative_volume;
};

struct as_saving {
    int64_t iteration;
    const char *path;
};

/* Holds all that is read points at. Zeroed, it is ready; clear its pool at the end. */
struct as_run_store {
    struct as_run_terms phases, memory_items;
    struct as_pool pool;
};

bool as_is_run(const cJSON *record);

/* With no record, the setup is that of a run of which nothing is known. */
bool as_setup_read(struct as_run_setup *s, const cJSON *start, struct as_run_store *store,
                   struct as_error *err);
bool as_moment_read(struct as_moment *moment, const cJSON *record, struct as_run_store *store,
                    struct as_error *err);
bool as_saving_read(struct as_saving *saving, const cJSON *record, struct as_run_store *store,
                    struct as_error *err);
bool as_footprint_read(struct as_run_footprint *print, const cJSON *record,
                       struct as_run_store *store, struct as_error *err);
bool as_run_end_read(struct as_run_end *end, const cJSON *record, struct as_run_store *store,
                     struct as_error *err);

#endif
