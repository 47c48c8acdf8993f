/* Measures plans by running each device's shards, forward and backward; this is the library
 * behind as-measure. Records of the same task are buffered and timed as one group, so that their
 * latencies can be compared even if the machine's speed drifts.
 *
 *     measure             reads, groups and writes the records
 *     support             refuses what cannot be timed
 *     harness             opens the devices and fixes the timing protocol
 *     timing              times a group of plans, one device's load at a time
 *     device_workload     one device's shards as embedding kernel calls
 *     device_arena        the device memory that all workloads reuse
 *     drift_fit           latencies and noise from the raw timings
 *     local_batch         one rank's part of the batch (--distributed)
 *     distributed_step    one rank's step: its workload and the collectives
 *     distributed_timing  times a group of plans on all ranks at once
 *     links, probe        fit link bandwidths and latencies (--links)
 *
 *     struct as_measure_options options = as_measure_defaults();
 *     bool ok = as_measure_stream(&options, stdout, observer, &failures, err);
 *
 * To time plans that are not records, use harness.h directly. */
#ifndef AS_SHARDING_MEASURE_MEASURE_H
#define AS_SHARDING_MEASURE_MEASURE_H

#include "sharding/measure/harness.h"

struct as_measure_options {
    struct as_harness_options harness;
    const char *window; /* the most records in a group, or "all" */
    int indices;
    const char *data_dir; /* overrides each record's data_dir; or NULL */
    uint64_t seed;
    const char *input;
};

struct as_measure_options as_measure_defaults(void);

/* Writes the records in input order. *failures counts those that hold an error. */
bool as_measure_stream(const struct as_measure_options *options, FILE *out,
                       const struct as_observer *observer, int64_t *failures, struct as_error *err);

/* as-measure --links: times the collectives at several sizes, and fits a bandwidth and a latency
 * to each kind of link. Every rank calls it, and receives the text of the topology file. A
 * `devices_per_host` of 0 uses the real hosts. */
bool as_measure_links(const struct as_harness_options *options, int64_t devices_per_host,
                      const struct as_observer *observer, struct as_strbuf *out,
                      struct as_error *err);

#endif
