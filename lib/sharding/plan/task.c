/* A task's names, and the quantities that follow from its tables. */
#include "sharding/plan/task.h"

#include <math.h>

const char *const as_dtype_names[] = {"fp16", "fp32", "bf16", NULL};
const char *const as_table_dtype_names[] = {"fp16", "fp32", "bf16", "int8", "int4", "int2", NULL};
const char *const as_pooling_names[] = {"sum", "mean", "none", NULL};
const char *const as_compute_kernel_names[] = {"fused", "dense", "fused_uvm", "fused_uvm_caching",
                                               NULL};

const char *const as_sharding_names[] = {
    "table_wise",     "column_wise", "table_column_wise", "row_wise",
    "table_row_wise", "grid_shard",  "data_parallel",     NULL,
};

double as_bins_total(const double bins[AS_BINS])
{
    double total = 0;
    for (int k = 0; k < AS_BINS; k++)
        total += bins[k];
    return total;
}

bool as_bins_check(const double bins[AS_BINS], struct as_error *err)
{
    double total = as_bins_total(bins); /* values rounded to two decimals are a little off */
    return total == 0 || fabs(total - 1) <= 0.05 ||
           as_fail(err, AS_BAD_INPUT,
                   "the bins add up to %g; as shares of the distinct ids they must add up to 1",
                   total);
}

size_t as_task_features(const struct as_task *task)
{
    size_t count = 0;
    for (size_t t = 0; t < task->ntables; t++)
        count += task->tables[t].nfeatures;
    return count;
}

int64_t as_feature_samples(const struct as_feature *feature, int64_t samples)
{
    return AS_MAX(llround((double)samples * as_feature_bags(feature)), samples > 0);
}

double as_table_bags(const struct as_table *table)
{
    double total = 0;
    for (size_t f = 0; f < table->nfeatures; f++)
        total += as_feature_bags(&table->features[f]);
    return total;
}

double as_table_pooling_factor(const struct as_table *table)
{
    double total = 0;
    for (size_t f = 0; f < table->nfeatures; f++)
        total += table->features[f].pooling_factor * as_feature_bags(&table->features[f]);
    return total;
}

const char *as_table_dtype_name(const struct as_table *table)
{
    const int bits = table->quantized_bits;
    return as_table_dtype_names[bits == 8   ? AS_INT8
                                : bits == 4 ? AS_INT4
                                : bits == 2 ? AS_INT2
                                            : (int)table->dtype];
}

/* FBGEMM's inference kernel aligns every row, and gives a quantized one an fp16 scale and bias. */
double as_weight_row_bytes(const struct as_table *table, int64_t cols)
{
    enum { SCALE_AND_BIAS = 4, ALIGNMENT = 16 };
    const int64_t bytes = table->quantized_bits && cols > 0
                              ? AS_CEIL_DIV(cols * table->quantized_bits, 8) + SCALE_AND_BIAS
                              : cols * (int64_t)as_dtype_bytes(table->dtype);
    return (double)(table->is_inference ? AS_ROUND_UP(bytes, ALIGNMENT) : bytes);
}

struct as_label as_table_label(const struct as_task *task, size_t position)
{
    const struct as_table *table = &task->tables[position];
    struct as_label label;
    if (table->name && table->module && *table->module)
        snprintf(label.text, sizeof label.text, "table %zu (%.45s.%.50s)", position, table->module,
                 table->name);
    else if (table->name)
        snprintf(label.text, sizeof label.text, "table %zu (%.80s)", position, table->name);
    else if (table->nfeatures == 1 && table->features->id >= 0)
        snprintf(label.text, sizeof label.text, "table %zu (id %" PRId64 ")", position,
                 table->features->id);
    else
        snprintf(label.text, sizeof label.text, "table %zu", position);
    return label;
}

void as_task_free(struct as_task *task)
{
    as_mem_arena_clear(&task->arena);
    *task = (struct as_task){0};
}
