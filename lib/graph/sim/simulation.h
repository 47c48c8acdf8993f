/* One step of a placed graph.
 *
 * A device has one compute unit, and one channel for both sending and receiving. Ops run in the
 * order of their ready times, and of their ranks on a tie. A tensor is sent as soon as it exists,
 * once to each device that reads it. The two simulators share that schedule, and differ in memory:
 *
 *   clock   Persistent bytes count from the start. A tensor lives from its producer's start until
 *           its last reader and its last transfer have ended, and a received copy counts too.
 *   baechi  An op's bytes count from when it is taken from the queue, until its last successor is.
 *           Copies are free. It is kept to compare with Baechi's results, and can be cheated.
 *
 * A simulation is made once, and then runs any number of placements without allocating. */
#ifndef AS_GRAPH_SIM_SIMULATION_H
#define AS_GRAPH_SIM_SIMULATION_H

#include "graph/sim/devices.h"

enum as_simulator { AS_SIMULATOR_CLOCK, AS_SIMULATOR_BAECHI };
extern const char *const as_simulator_names[];

/* It occupies the sender's channel from `sent_us`, and the receiver's until `arrival_us`. */
struct as_tensor_transfer {
    int32_t output, from, to;
    int32_t next;        /* another transfer of the same tensor, or -1 */
    int32_t last_reader; /* on the receiver, once the memory is worked out by the clock */
    int64_t sent_us, arrival_us, time_us;
};

/* A device's memory, from this time on. */
struct as_memory_sample {
    int32_t device;
    int64_t time_us, bytes;
};

struct as_simulation {
    const struct as_graph *graph;
    const struct as_devices *devices;
    enum as_simulator simulator;
    int64_t critical_path_us, work_per_device_us, lower_bound_us; /* the last is the larger */

    /* Of the last run. */
    int64_t step_us;
    int64_t *start_us, *end_us; /* for each op */
    int32_t *sequence;          /* the ops as they were taken; on one device, by the clock */
    struct as_tensor_transfer *transfers;
    int32_t ntransfers;
    int64_t *peak_bytes, *peak_us; /* for each device: its peak, and when it was first reached */
    struct as_memory_sample *levels;       /* if they are kept; each device's are in the order of time */
    size_t nlevels;

    int64_t steps; /* ops and transfers handled in all runs: a measure of effort that repeats */
    struct as_schedule_state *schedule;
    struct as_memory_state *memory;
    struct as_mem_arena pool;
};

/* Borrows the graph and the devices. Free it after a failure too. */
bool as_simulation_create(struct as_simulation *sim, const struct as_graph *graph,
                          const struct as_devices *devices, enum as_simulator simulator,
                          struct as_error *err);
void as_simulation_free(struct as_simulation *sim);

/* From now on, runs fill in `levels`. */
bool as_simulation_record_memory(struct as_simulation *sim, struct as_error *err);

/* `device_of` has a device for each op. Neither groups nor limits are enforced here. */
void as_simulate(struct as_simulation *sim, const int32_t *device_of);

/* Its two halves. The first gives up, and is false, once the step must end after the deadline. */
bool as_simulate_time(struct as_simulation *sim, const int32_t *device_of, int64_t deadline_us);
void as_simulate_memory(struct as_simulation *sim, const int32_t *device_of);

/* After a run, for each device: how long its compute unit and its channel are busy. Returns the
 * largest of all these, which is the slowest stage's time if the devices form a pipeline. */
int64_t as_simulation_busy(const struct as_simulation *sim, const int32_t *device_of,
                           int64_t *compute_us, int64_t *channel_us);

/* After a run: the bytes by which all the devices together pass their limits. */
int64_t as_simulation_excess(const struct as_simulation *sim);

/* After a run: fails with AS_NO_FIT, the devices that overflow, by how much, and at which op. */
bool as_simulation_fits(const struct as_simulation *sim, const int32_t *device_of,
                        struct as_error *err);

#endif
