/* Which shards TorchRec runs correctly. */
#ifndef AS_SHARDING_PLAN_TORCHREC_SUPPORT_H
#define AS_SHARDING_PLAN_TORCHREC_SUPPORT_H

#include "sharding/plan/task.h"

/* The sharding types that TorchRec has for the table's kind of module. */
static inline unsigned as_module_types(const struct as_table *table)
{
    const unsigned flat = AS_TYPE(AS_TABLE_WISE) | AS_TYPE(AS_COLUMN_WISE) | AS_TYPE(AS_ROW_WISE);
    if (table->has_managed_collisions)
        return AS_TYPE(AS_ROW_WISE);
    if (table->is_inference)
        return flat;
    return table->pooling == AS_UNPOOLED ? flat | AS_TYPE(AS_DATA_PARALLEL) : AS_ALL_TYPES;
}

/* FBGEMM reads four weights at a time, and quantized ones in whole 32-bit words. */
static inline int64_t as_col_multiple(const struct as_table *table)
{
    return table->quantized_bits ? 32 / table->quantized_bits : 4;
}

/* TorchRec returns overly wide rows zeroed, and one mean-pooled table sharded by rows makes it
 * divide the whole collection's outputs by the wrong lengths. */
static inline bool as_torchrec_supports(const struct as_table *table, enum as_sharding type,
                                        int64_t cols)
{
    const unsigned incorrect = table->pooling == AS_MEAN ? AS_ROW_TYPES : 0;
    return cols <= AS_MAX_SHARD_DIM && AS_TYPE(type) & as_module_types(table) & ~incorrect;
}

#endif
