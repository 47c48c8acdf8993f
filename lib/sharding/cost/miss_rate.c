/* Predicts miss rates with Che's approximation. */
#include "sharding/cost/miss_rate.h"

#include <math.h>

bool as_table_miss_rates(struct as_id_shares *shares, size_t t, struct as_miss_rate_point *points,
                         size_t count, struct as_error *err)
{
    const struct as_table *table = &shares->task->tables[t];
    const struct as_popularity *p =
        as_reuse_profiler_popularity(shares->profiler, table->features, AS_MAX(table->rows, 1));
    (void)err;
    for (struct as_miss_rate_point *point = points; point < points + count; point++) {
        double low = 0, high = 60;
        for (int i = 0; i < 16; i++) {
            const double middle = (low + high) / 2;
            double held = 0;
            point->miss_rate = 0;
            for (const struct as_popularity_class *c = p->classes; c < p->classes + p->nclasses;
                 c++) {
                const double absent = exp(-exp2(middle) * c->share / (double)c->rows);
                held += (double)c->rows * (1 - absent);
                point->miss_rate += c->share * absent;
            }
            *(held < point->load_factor * (double)table->rows ? &low : &high) = middle;
        }
    }
    return true;
}
