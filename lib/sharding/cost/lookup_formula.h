/* The time of a device's look-ups, forward and backward, from a hardware preset's rates:
 *
 *     load  = launch + sum over shards of bytes / bandwidth
 *     bytes = (bytes_per_id + bytes_per_id_bit x log2(rows)) x ids
 *           + bytes_per_bag x bags + bytes_per_page x pages touched
 *           + gather_factor x ids x (weight row + gradient row)
 *           + output_factor x outputs
 *           + update_factor x 2 x distinct rows x (weight row + its optimizer state)
 *
 * Gradients and outputs are fp32, and rows are read in sectors of 32 bytes. The cost of an id that
 * does not shrink with width is mostly that of sorting it, and a radix sort's grows with the
 * bits of a row's number. */
#ifndef AS_SHARDING_COST_LOOKUP_FORMULA_H
#define AS_SHARDING_COST_LOOKUP_FORMULA_H

#include "cluster/hardware.h"
#include "sharding/cost/workload.h"

/* One shard's part of the sum. */
double as_lookup_ms(const struct as_lookup_rates *rates, const struct as_workload *workload);

#endif
