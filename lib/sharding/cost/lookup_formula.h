/* A roofline-style estimate of a device's embedding lookups, forward and backward, from the
 * constants of a hardware preset:
 *
 *     load  = launch + sum over shards of bytes / bandwidth
 *     bytes = (bytes_per_id + bytes_per_id_bit x log2(rows)) x ids
 *           + bytes_per_bag x bags + bytes_per_page x pages touched
 *           + gather_factor x ids x (weight row + gradient row)
 *           + output_factor x outputs
 *           + update_factor x 2 x distinct rows x (weight row + its optimizer state)
 *
 * Gradients and outputs are fp32, and rows are read in 32-byte sectors. The cost per id does not
 * depend on the dim. It is mostly the cost of sorting the ids, which for a radix sort grows with
 * the number of bits in a row index. Inference has only the gather and half of the outputs. */
#ifndef AS_SHARDING_COST_LOOKUP_FORMULA_H
#define AS_SHARDING_COST_LOOKUP_FORMULA_H

#include "cluster/hardware.h"
#include "sharding/cost/workload.h"

/* One shard's term of the sum, in milliseconds. */
double as_lookup_ms(const struct as_lookup_rates *rates, const struct as_workload *workload);

/* What a shard in host memory takes beyond that. Without a cache, every lookup and update crosses
 * the link to the host. With one, each miss fetches a row and writes an evicted one back. The
 * optimizer's state for each weight is never cached. Like TorchRec's planner, this assumes that
 * these kernels reach a tenth of either bandwidth, except that a prefetched cache costs only its
 * misses, at the link's full bandwidth. */
double as_uvm_ms(const struct as_workload *workload, const struct as_kernel_config *config,
                 double memory_bytes_per_second, double host_bytes_per_second);

#endif
