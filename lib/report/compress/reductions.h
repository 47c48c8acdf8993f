/* What a report keeps of as-reduce's records. There is one for each tensor and compression. */
#ifndef AS_REPORT_COMPRESS_REDUCTIONS_H
#define AS_REPORT_COMPRESS_REDUCTIONS_H

#include "core/hash_index.h"
#include "report/fields.h"

/* Counts come first, then ratios, and then the metrics under "measured" or "simulated". */
enum as_reduction_metric {
    AS_REDUCTION_ELEMENTS, /* the first count */
    AS_REDUCTION_KEPT,
    AS_REDUCTION_SENT,
    AS_REDUCTION_BYTES,
    AS_REDUCTION_INDEX_BYTES,
    AS_REDUCTION_VALUE_BYTES,
    AS_REDUCTION_VOLUME, /* the first ratio */
    AS_REDUCTION_INDEX_BITS,
    AS_REDUCTION_VALUE_BITS,
    AS_REDUCTION_ERROR,
    AS_REDUCTION_KEPT_ERROR,
    AS_REDUCTION_SELECT_MS, /* the first timed metric */
    AS_REDUCTION_ENCODE_MS,
    AS_REDUCTION_DECODE_MS,
    AS_REDUCTION_EXCHANGE_MS,
    AS_REDUCTION_DENSE_MS,
    AS_REDUCTION_SPEEDUP,
    AS_REDUCTION_BREAK_EVEN,
    AS_REDUCTION_METRICS,
};

struct as_reduction_metric_info {
    const char *key, *name; /* the record's field, and the column heading */
};
extern const struct as_reduction_metric_info as_reduction_metrics[AS_REDUCTION_METRICS];

/* A field that the record lacks is empty, negative or NaN. */
struct as_reduction_result {
    const char *file, *tensor, *label;
    const char *failure; /* the error's message, or NULL */
    enum as_timing_kind timing;
    const char *hardware, *backend, *transport;
    int64_t ranks;
    bool shares_cores;
    double metrics[AS_REDUCTION_METRICS];
    uint32_t file_number, tensor_number; /* numbered in order of first appearance */
    size_t input_order;
};

/* A zeroed list is empty. */
struct as_reduction_list {
    struct as_reduction_result *items;
    size_t count, capacity;
    struct as_hash_index files, tensors;
    struct as_mem_arena arena;
};

bool as_is_reduction_record(const cJSON *record);
bool as_reductions_add(struct as_reduction_list *list, const cJSON *record, struct as_error *err);
/* Groups the records by file and then by tensor, each in order of first appearance. */
void as_reductions_sort(struct as_reduction_list *list);
void as_reductions_free(struct as_reduction_list *list);

#endif
