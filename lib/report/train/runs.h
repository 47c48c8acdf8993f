/* Training runs, put together from as-run's records. */
#ifndef AS_REPORT_TRAIN_RUNS_H
#define AS_REPORT_TRAIN_RUNS_H

#include "report/train/compression_log.h"
#include "report/train/records.h"

struct as_run {
    const char *name;
    const char *label;         /* the name, with a number if an earlier run has it too; or
                                * after as_runs_relabel, its compression */
    struct as_run_setup setup; /* of its latest start */
    int64_t first;             /* the iteration of its first start */
    int64_t timed_from;        /* times up to this iteration were taken in another setup */
    size_t started;            /* how many starts, of any run, came before its latest */

    struct as_run_entry *moments; /* by rising iteration */
    size_t count, capacity;
    struct as_run_footprint *footprints; /* by rising rank */
    size_t nfootprints, footprint_capacity;
    struct as_run_checkpoint saved; /* the latest; with no path if there is none */
    struct as_run_end end;
    struct as_compression_log coding; /* in its present setup */
};

/* Zeroed, they are empty. */
struct as_run_list {
    struct as_run *items;
    size_t count, capacity, starts;
    struct as_run_store store;
};

/* A start begins a new run, unless it resumes one, whose later moments it then takes back. Other
 * records join the run of their name that started last. Where starts were filtered out, a record
 * that cannot follow on that run begins another. Events that are unknown here are passed over. */
bool as_runs_add(struct as_run_list *runs, const cJSON *record, struct as_error *err);
/* When all records are in: names each run that has a compression after it, followed by its own
 * label where that does not tell it from the others. */
bool as_runs_relabel(struct as_run_list *runs, struct as_error *err);
void as_runs_free(struct as_run_list *runs);

#endif
