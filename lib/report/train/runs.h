/* Training runs, assembled from as-run's records. */
#ifndef AS_REPORT_TRAIN_RUNS_H
#define AS_REPORT_TRAIN_RUNS_H

#include "report/train/compression_log.h"
#include "report/train/records.h"

struct as_run {
    const char *name;
    /* The name, numbered if an earlier run has it too. as_runs_relabel may replace it. */
    const char *label;
    struct as_run_setup setup; /* from its latest start record */
    int64_t first;             /* the iteration at which it first started */
    int64_t timed_from;        /* times up to this iteration were taken in another setup */
    size_t started;            /* the position of its latest start among all starts */

    struct as_run_entry *entries; /* in order of iteration */
    size_t count, capacity;
    struct as_run_footprint *footprints; /* in order of rank */
    size_t nfootprints, footprint_capacity;
    struct as_run_checkpoint checkpoint; /* the latest; its path is NULL if there is none */
    struct as_run_end end;
    struct as_compression_log compression_log; /* for its current setup */
};

/* A zeroed list is empty. */
struct as_run_list {
    struct as_run *items;
    size_t count, capacity, starts;
    struct as_run_store store;
};

/* A start record begins a new run, unless it resumes one; then it drops that run's entries after
 * the checkpoint. Other records join the most recently started run of their name. If start records
 * were filtered out, a record that cannot continue that run begins a new one. Unknown events are
 * ignored. */
bool as_runs_add(struct as_run_list *runs, const cJSON *record, struct as_error *err);
/* Call this after the last record. It labels each compressed run with its compression, followed by
 * its old label if that would be ambiguous. */
bool as_runs_relabel(struct as_run_list *runs, struct as_error *err);
void as_runs_free(struct as_run_list *runs);

#endif
