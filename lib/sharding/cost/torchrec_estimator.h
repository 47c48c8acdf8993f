/* The times that TorchRec 1.8's planner estimates, for fused kernels in device memory. They leave
 * out launches, latencies, the exchange of ids, the reuse of rows and their skew, and they take an
 * empty bag to send nothing. Planning by them shows what the search gains apart from our costs. */
#ifndef AS_SHARDING_COST_TORCHREC_ESTIMATOR_H
#define AS_SHARDING_COST_TORCHREC_ESTIMATOR_H

#include "sharding/plan/comm_model.h"

/* A shard's forward and backward compute. */
double as_torchrec_compute_ms(const struct as_task *task, const struct as_plan *plan,
                              const struct as_shard *shard, double memory_bytes_per_second);

/* It reads the rates of a plan's all-to-all links, and nothing else of them. */
struct as_comm_model as_torchrec_comm_model(double memory_bytes_per_second);

#endif
