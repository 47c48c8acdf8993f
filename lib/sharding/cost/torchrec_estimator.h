/* The times that TorchRec 1.8's planner estimates for a shard. They ignore
 * kernel launches, link latencies, the all-to-all of ids, row reuse and skew, and assume that an
 * empty bag sends nothing. Planning with them separates the gain of our search from that of our
 * cost estimates. */
#ifndef AS_SHARDING_COST_TORCHREC_ESTIMATOR_H
#define AS_SHARDING_COST_TORCHREC_ESTIMATOR_H

#include "sharding/plan/comm_model.h"

#define AS_UVM_EFFICIENCY 0.1 /* the share of a bandwidth that the UVM kernels reach */

/* A shard's forward and backward compute, and its cache's prefetching. */
double as_torchrec_compute_ms(const struct as_task *task, const struct as_plan *plan,
                              const struct as_shard *shard, double memory_bytes_per_second,
                              double host_bytes_per_second);

/* Of a plan's links, this model uses only the all-to-all bandwidths. */
struct as_comm_model as_torchrec_comm_model(double memory_bytes_per_second);

#endif
