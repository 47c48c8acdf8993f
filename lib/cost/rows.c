#include "cost/rows.h"

#include "core/alloc.h"
#include "core/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool as_rows_add(struct as_rows *rows, const double *row, uint32_t *number, struct as_error *err)
{
    const size_t bytes = rows->width * sizeof *row;
    double *values = as_grow(rows->values, &rows->capacity, rows->count + 1, bytes, err);
    if (!values)
        return false;
    rows->values = values;
    if (!as_index_put(&rows->index, as_hash_bytes(row, bytes), number, err))
        return false;
    if (*number == rows->count)
        memcpy(values + rows->count++ * rows->width, row, bytes);
    return true;
}

void as_rows_free(struct as_rows *rows)
{
    free(rows->values);
    as_index_free(&rows->index);
    *rows = (struct as_rows){rows->width};
}

static bool reserve(uint32_t **items, size_t *room, size_t needed, struct as_error *err)
{
    uint32_t *moved = as_grow(*items, room, needed, sizeof *moved, err);
    if (moved)
        *items = moved;
    return moved != NULL;
}

bool as_row_batch_add(struct as_row_batch *b, const uint32_t *rows, size_t count,
                      struct as_error *err)
{
    if (b->nmembers + count > INT32_MAX)
        return as_fail(err, AS_TOO_LARGE, "there are over 2^31 shards in one batch");
    if (!reserve(&b->distinct, &b->room[0], b->ndistinct + count, err) ||
        !reserve(&b->members, &b->room[1], b->nmembers + count, err) ||
        !reserve(&b->ends, &b->room[2], b->nloads + 1, err) ||
        !reserve(&b->places, &b->room[3], b->rows->count, err))
        return false;
    while (b->nplaces < b->rows->count)
        b->places[b->nplaces++] = 0;

    for (const uint32_t *row = rows; row < rows + count; row++) {
        if (!b->places[*row]) {
            b->distinct[b->ndistinct++] = *row;
            b->places[*row] = (uint32_t)b->ndistinct;
        }
        b->members[b->nmembers++] = b->places[*row] - 1;
    }
    b->ends[b->nloads++] = (uint32_t)b->nmembers;
    return true;
}

void as_row_batch_clear(struct as_row_batch *batch)
{
    while (batch->ndistinct > 0)
        batch->places[batch->distinct[--batch->ndistinct]] = 0;
    batch->nmembers = batch->nloads = 0;
}

void as_row_batch_free(struct as_row_batch *batch)
{
    free(batch->distinct);
    free(batch->members);
    free(batch->ends);
    free(batch->places);
    *batch = (struct as_row_batch){batch->rows};
}

struct as_scale as_scale_identity(size_t width)
{
    struct as_scale scale = {width};
    for (size_t c = 0; c < width; c++) {
        scale.std[c] = 1;
        scale.low[c] = -1e15;
        scale.high[c] = 1e15;
    }
    return scale;
}

static double member_value(const struct as_row_batch *batch, size_t member, size_t column)
{
    return as_row(batch->rows, batch->distinct[batch->members[member]])[column];
}

void as_scale_standardise(struct as_scale *scale, const struct as_row_batch *batch, size_t columns)
{
    for (size_t c = 0; c < columns; c++) {
        /* Welford's way leaves a constant column's std at exactly 0. */
        double mean = 0, squares = 0;
        for (size_t m = 0; m < batch->nmembers; m++) {
            const double value = member_value(batch, m, c), gap = value - mean;
            mean += gap / (double)(m + 1);
            squares += gap * (value - mean);
        }
        scale->mean[c] = mean;
        scale->std[c] = sqrt(squares / (double)batch->nmembers);
    }
}

void as_scale_confine(struct as_scale *scale, const struct as_row_batch *batch)
{
    for (size_t c = 0; c < scale->width; c++) {
        scale->low[c] = scale->high[c] = member_value(batch, 0, c);
        for (size_t m = 1; m < batch->nmembers; m++) {
            scale->low[c] = fmin(scale->low[c], member_value(batch, m, c));
            scale->high[c] = fmax(scale->high[c], member_value(batch, m, c));
        }
    }
}

void as_scale_apply(const struct as_scale *scale, const struct as_row_batch *batch, float *inputs)
{
    for (size_t i = 0; i < batch->ndistinct; i++) {
        const double *row = as_row(batch->rows, batch->distinct[i]);
        for (size_t c = 0; c < scale->width; c++) {
            double x = AS_MIN(AS_MAX(row[c], scale->low[c]), scale->high[c]) - scale->mean[c];
            x = scale->std[c] > 0 ? x / scale->std[c] : x;
            *inputs++ = (float)AS_MIN(AS_MAX(x, -1e15), 1e15);
        }
    }
}

static const char *const tensor_names[] = {"inputs.mean", "inputs.std", "inputs.low",
                                           "inputs.high"};

bool as_scale_save(const struct as_scale *scale, struct as_tensors_writer *writer,
                   struct as_error *err)
{
    const double *parts[] = {scale->mean, scale->std, scale->low, scale->high};
    for (size_t i = 0; i < AS_COUNT(parts); i++) {
        const struct as_tensor part = {
            tensor_names[i], AS_F64, 1, {(int64_t)scale->width}, parts[i]};
        if (!as_tensors_add(writer, &part, err))
            return false;
    }
    return true;
}

bool as_scale_load(struct as_scale *scale, const struct as_tensors *file, struct as_error *err)
{
    double *parts[] = {scale->mean, scale->std, scale->low, scale->high};
    for (size_t i = 0; i < AS_COUNT(parts); i++)
        if (!as_tensors_read(file, tensor_names[i], AS_F64, scale->width, parts[i], err))
            return false;
    return true;
}
