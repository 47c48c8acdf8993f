/* The rig: the devices that loads are timed on, and the protocol by which they are timed. */
#ifndef AS_SHARDING_MEASURE_HARNESS_H
#define AS_SHARDING_MEASURE_HARNESS_H

#include "core/team.h"
#include "comm/station.h"
#include "sharding/measure/device_workload.h"

/* Interleaved: each round times every load of a group once, in a new order, and the machine's drift
 * is then taken out (see estimate.h).
 * AutoShard's: each load in turn has 5 warm-up and 10 timed runs, and the middle 6 are averaged. */
enum as_protocol { AS_PROTOCOL_INTERLEAVED, AS_PROTOCOL_AUTOSHARD };
extern const char *const as_protocol_names[];

#define AS_DEFAULT_ROUNDS 12
#define AS_MAX_ROUNDS 1000

/* Another program's kernels, timed in place of ours. Their ids lie in the host's memory. */
struct as_external_kernels {
    const char *name, *hardware, *kernels; /* NULL hardware is this CPU */
    /* Readies a load for its next run. *handle is NULL at first, and is kept until released. */
    bool (*prepare)(void *context, const struct as_device_workload *load, void **handle, struct as_error *err);
    bool (*run)(void *context, void *handle, double *ms, struct as_error *err);
    void (*release)(void *context, void *handle);
    void *context;
};

/* A number that is 0, or a string that is NULL, was not given. */
struct as_harness_options {
    int backend, protocol;
    const char *gpu_devices; /* numbers with commas between */
    int64_t threads, rounds, memory_limit;
    const struct as_external_kernels *guest; /* the backend must then be the CPU */
    struct as_comm *comm; /* with it, each device of a plan is a rank, and all run at once */
};

struct as_harness {
    struct as_device_arena *arenas; /* one for each GPU, or one for the CPU */
    int narenas;
    enum as_protocol protocol;
    int warmups, rounds;
    struct as_team *team; /* a member for each arena */
    const struct as_observer *observer;
    const struct as_external_kernels *guest;
    struct as_comm *comm;
    struct as_dense station; /* of this rank, if there is a comm */
};

/* Close it after a failure too. */
bool as_harness_open(struct as_harness *rig, const struct as_harness_options *options,
                 const struct as_observer *observer, struct as_error *err);
void as_harness_close(struct as_harness *rig);

/* One plan to time, and what came of it. */
struct as_plan_measurement {
    const struct as_plan *plan;
    double *latencies_ms; /* the caller's room, for each device; an empty load takes 0 */
    double *fastest_ms;   /* the same, for each load's least time as the clock gave it */
    double noise;         /* the relative gap to expect between equal loads of one group */
    /* Across ranks only. For each, compute, communication and waiting add up to the step. */
    double step_ms, *comm_ms, *wait_ms;
    bool failed;
    struct as_error error;
};

/* Times plans of the feed's task as one group. A plan that cannot be timed fails alone. */
bool as_harness_time(struct as_harness *rig, struct as_index_cache *feed, struct as_plan_measurement *trials, size_t count,
                 struct as_error *err);

/* The same across ranks, all of which call it with the same plans and get the same results. A
 * failure that is no trial's ends the job. */
bool as_harness_time_distributed(struct as_harness *rig, struct as_index_cache *feed, struct as_plan_measurement *trials,
                       size_t count, struct as_error *err);

#endif
