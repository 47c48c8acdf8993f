/* The formula for a shard's compute time under a hardware preset. */
#include "sharding/cost/lookup_formula.h"

#include "sharding/cost/torchrec_estimator.h"
#include "sharding/plan/memory.h"

#include <math.h>

enum { SECTOR_BYTES = 32, PAGE_BYTES = 4096, ID_BYTES = 8 };

static double round_to_sectors(double bytes)
{
    return ceil(bytes / SECTOR_BYTES) * SECTOR_BYTES;
}

/* The expected number of pages touched, if the distinct rows are placed uniformly at random. */
static double pages_touched(const struct as_workload *w, double row_bytes)
{
    const double pages = fmax(w->rows * row_bytes / PAGE_BYTES, 1);
    return -pages * expm1(-w->distinct / pages);
}

double as_lookup_ms(const struct as_lookup_rates *r, const struct as_workload *w)
{
    const double weights = as_weight_row_bytes(w->table, (int64_t)w->cols);
    const double state = as_row_bytes(w->table, (int64_t)w->cols) - weights;
    const double weight_row = round_to_sectors(weights),
                 fp32_row = round_to_sectors(w->cols * sizeof(float));

    if (w->table->is_inference)
        return 1e3 / r->bytes_per_second *
               (r->gather_factor * w->lookups * (weight_row + ID_BYTES) +
                r->bytes_per_bag * w->bags + r->output_factor / 2 * w->output.vectors * fp32_row);

    /* A data_parallel replica writes a dense gradient, and its optimizer updates every row. */
    const double updated = w->is_replica ? w->rows * (weight_row + state + fp32_row)
                                         : w->distinct * (weight_row + state);
    const double per_id = r->bytes_per_id + r->bytes_per_id_bit * log2(w->rows + 1);
    const double bytes = per_id * w->lookups + r->bytes_per_bag * w->bags +
                         r->bytes_per_page * pages_touched(w, weights) +
                         r->gather_factor * w->lookups * (weight_row + fp32_row) +
                         r->output_factor * w->output.vectors * fp32_row +
                         r->update_factor * 2 * updated;
    return 1e3 * bytes / r->bytes_per_second;
}

double as_uvm_ms(const struct as_workload *w, const struct as_kernel_config *config,
                 double memory_bytes_per_second, double host_bytes_per_second)
{
    const double memory_ms = 1e3 / memory_bytes_per_second, link_ms = 1e3 / host_bytes_per_second;
    const double row = round_to_sectors(as_weight_row_bytes(w->table, (int64_t)w->cols));
    const double updated = w->table->is_inference ? 0 : w->distinct;
    const double accessed = (w->lookups + 2 * updated) * row;
    const double state = 2 * updated * as_weight_state_bytes(w->table, (int64_t)w->cols);
    const double missed = config->miss_rate * w->lookups * row * (w->table->is_inference ? 1 : 2);
    if (config->kernel == AS_KERNEL_UVM)
        return (state + accessed) * link_ms / AS_UVM_EFFICIENCY;
    if (w->table->has_prefetch_pipeline)
        return (state / AS_UVM_EFFICIENCY + missed) * link_ms;
    return ((state + missed) * link_ms + accessed * memory_ms) / AS_UVM_EFFICIENCY;
}
