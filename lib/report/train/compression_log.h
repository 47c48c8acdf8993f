/* What a run's volume, time and codec records add up to. There may be some for every tensor in
 * every step, so only sums are kept. */
#ifndef AS_REPORT_TRAIN_COMPRESSION_LOG_H
#define AS_REPORT_TRAIN_COMPRESSION_LOG_H

#include "report/fields.h"

enum as_time_part {
    AS_TIME_STEP,
    AS_TIME_EXCHANGE,
    AS_TIME_CODING,
    AS_TIME_COMPUTATION,
    AS_TIME_PARTS
}; /* seconds */
enum as_codec_metric {
    AS_CODEC_KEPT,
    AS_CODEC_INDEX_VOLUME,
    AS_CODEC_VALUE_VOLUME,
    AS_CODEC_ENCODE_MS,
    AS_CODEC_DECODE_MS,
    AS_CODEC_METRICS
};

/* Sums over the latest records that have one kind of times. */
struct as_compression_sums {
    enum as_run_timing timing;
    int64_t count;
    double sums[AS_CODEC_METRICS];
};
/* NaN unless there are records, and all have the figure. */
double as_compression_mean(const struct as_compression_sums *tally, int figure);

struct as_codec_stats {
    const char *name;
    int64_t elements;
    struct as_compression_sums tally;
};

/* Zeroed, it is empty. */
struct as_compression_log {
    bool has_volume;
    double volume; /* the latest mean */
    struct as_compression_sums steps;
    struct as_codec_stats *tensors;
    size_t count, capacity, latest;
};

bool as_compression_log_add_volume(struct as_compression_log *log, const cJSON *record, struct as_error *err);
bool as_compression_log_add_time(struct as_compression_log *log, const cJSON *record, struct as_error *err);
/* The pool gets the tensor's name. */
bool as_compression_log_add_codec(struct as_compression_log *log, const cJSON *record, struct as_pool *pool,
                         struct as_error *err);
void as_compression_log_free(struct as_compression_log *log);

#endif
