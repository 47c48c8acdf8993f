/* Which shards TorchRec runs correctly. */
#ifndef AS_SHARDING_PLAN_TORCHREC_SUPPORT_H
#define AS_SHARDING_PLAN_TORCHREC_SUPPORT_H

#include "sharding/plan/task.h"

#include <string.h>

static inline bool as_has_variable_batch(const struct as_table *table)
{
    for (size_t f = 0; f < table->nfeatures; f++)
        if (table->features[f].batch_ratio > 0)
            return true;
    return false;
}

/* The sharding types that TorchRec has for the table's kind of module. */
static inline unsigned as_module_types(const struct as_table *table)
{
    const unsigned flat = AS_TYPE(AS_TABLE_WISE) | AS_TYPE(AS_COLUMN_WISE) | AS_TYPE(AS_ROW_WISE);
    if (table->has_managed_collisions)
        return AS_TYPE(AS_ROW_WISE);
    if (table->is_inference)
        return flat;
    if (table->pooling == AS_UNPOOLED)
        return flat | AS_TYPE(AS_DATA_PARALLEL);
    return as_has_variable_batch(table) ? AS_ALL_TYPES & ~AS_TYPE(AS_GRID_SHARD) : AS_ALL_TYPES;
}

/* On CPUs, FBGEMM's dense kernel always pools, and takes one batch size. */
static inline bool as_replicates_on_cpu(const struct as_table *table)
{
    return table->pooling != AS_UNPOOLED && !as_has_variable_batch(table);
}

/* Names a table that lacks some of the types, as in "an unpooled table". */
static inline const char *as_module_kind(const struct as_table *table)
{
    return table->has_managed_collisions   ? "a managed-collision"
           : table->is_inference           ? "an inference"
           : table->pooling == AS_UNPOOLED ? "an unpooled"
                                           : "a variable-batch";
}

/* FBGEMM's optimizer "none" returns a sparse gradient. It runs only on shards that are on the
 * device, and that are all of one width. */
static inline bool as_returns_sparse_gradient(const struct as_table *table)
{
    return strcmp(as_optimizer_names[table->optimizer], "none") == 0;
}

/* FBGEMM reads four weights at a time, and quantized ones in whole 32-bit words. */
static inline int64_t as_col_multiple(const struct as_table *table)
{
    return table->quantized_bits ? 32 / table->quantized_bits : 4;
}

/* TorchRec returns overly wide rows zeroed, and one mean-pooled table sharded by rows makes it
 * divide the whole collection's outputs by the wrong lengths. It spares the tables that are sharded
 * by rows, as all are under managed collision. */
static inline bool as_torchrec_supports(const struct as_table *table, enum as_sharding type,
                                        int64_t cols)
{
    const unsigned incorrect =
        table->pooling == AS_MEAN && !table->has_managed_collisions ? AS_ROW_TYPES : 0;
    return cols <= AS_MAX_SHARD_DIM && AS_TYPE(type) & as_module_types(table) & ~incorrect;
}

#endif
