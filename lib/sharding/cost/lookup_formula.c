/* The formula for a shard's compute time under a hardware preset. */
#include "sharding/cost/lookup_formula.h"

#include "sharding/plan/memory.h"

#include <math.h>

enum { SECTOR_BYTES = 32, PAGE_BYTES = 4096 };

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
    const double weights = w->cols * (double)as_dtype_bytes(w->table->dtype);
    const double state = as_row_bytes(w->table, (int64_t)w->cols) - weights;
    const double weight_row = round_to_sectors(weights),
                 fp32_row = round_to_sectors(w->cols * sizeof(float));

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
