/* The deduplicated feature matrix, and mini-batches of loads. */
#include "sharding/cost/features.h"

#include "core/alloc.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>

bool as_feature_matrix_add(struct as_feature_matrix *rows, const double *row, uint32_t *number,
                           struct as_error *err)
{
    const size_t bytes = rows->width * sizeof *row;
    double *values = as_grow(rows->values, &rows->capacity, rows->count + 1, bytes, err);
    if (!values)
        return false;
    rows->values = values;
    if (!as_hash_index_put(&rows->index, as_hash_bytes(row, bytes), number, err))
        return false;
    if (*number == rows->count)
        memcpy(values + rows->count++ * rows->width, row, bytes);
    return true;
}

void as_feature_matrix_free(struct as_feature_matrix *rows)
{
    free(rows->values);
    as_hash_index_free(&rows->index);
    *rows = (struct as_feature_matrix){.width = rows->width};
}

bool as_load_batch_add(struct as_load_batch *b, const uint32_t *rows, size_t count,
                       struct as_error *err)
{
    if (b->nmembers + count > INT32_MAX)
        return as_fail(err, AS_TOO_LARGE, "there are over 2^31 shards in one batch");
    if (!AS_GROW(b->distinct, b->capacities[0], b->ndistinct + count, err) ||
        !AS_GROW(b->members, b->capacities[1], b->nmembers + count, err) ||
        !AS_GROW(b->ends, b->capacities[2], b->nloads + 1, err) ||
        !AS_GROW(b->slots, b->capacities[3], b->rows->count, err))
        return false;
    while (b->nslots < b->rows->count)
        b->slots[b->nslots++] = 0;

    for (const uint32_t *row = rows; row < rows + count; row++) {
        if (!b->slots[*row]) {
            b->distinct[b->ndistinct++] = *row;
            b->slots[*row] = (uint32_t)b->ndistinct;
        }
        b->members[b->nmembers++] = b->slots[*row] - 1;
    }
    b->ends[b->nloads++] = (uint32_t)b->nmembers;
    return true;
}

void as_load_batch_clear(struct as_load_batch *batch)
{
    while (batch->ndistinct > 0)
        batch->slots[batch->distinct[--batch->ndistinct]] = 0;
    batch->nmembers = batch->nloads = 0;
}

void as_load_batch_free(struct as_load_batch *batch)
{
    free(batch->distinct);
    free(batch->members);
    free(batch->ends);
    free(batch->slots);
    *batch = (struct as_load_batch){.rows = batch->rows};
}
