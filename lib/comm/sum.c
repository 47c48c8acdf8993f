/* Sums arrays over ranks, for each element type. */
#include "comm/sum.h"

#include "kernels/scalar.h"

enum { TILE = 1024 };

static const void *term(const struct as_sum_inputs *terms, int rank)
{
    return rank == terms->rank ? terms->own : terms->others + (size_t)rank * terms->stride;
}

/* Inlined for each type, which lets its loops be vectorised. */
__attribute__((always_inline)) static inline void add(const struct as_sum_inputs *terms,
                                                      enum as_dtype dtype)
{
    const size_t count = terms->bytes / as_dtype_bytes(dtype);
    const void *first = term(terms, 0), *last = term(terms, terms->ranks - 1);
    void *own = terms->own;
    if (terms->ranks == 2) {
        for (size_t i = 0; i < count; i++)
            as_store_element(
                own, i, as_load_element(first, i, dtype) + as_load_element(last, i, dtype), dtype);
        return;
    }
    for (size_t start = 0; start < count; start += TILE) {
        const size_t end = AS_MIN(count, start + TILE);
        const void *values = term(terms, 1);
        float sums[TILE];
        for (size_t i = start; i < end; i++)
            sums[i - start] = as_load_element(first, i, dtype) + as_load_element(values, i, dtype);
        for (int r = 2; r < terms->ranks - 1; r++) {
            values = term(terms, r);
            for (size_t i = start; i < end; i++)
                sums[i - start] += as_load_element(values, i, dtype);
        }
        for (size_t i = start; i < end; i++)
            as_store_element(own, i, sums[i - start] + as_load_element(last, i, dtype), dtype);
    }
}

static void add_fp16(const struct as_sum_inputs *terms)
{
    add(terms, AS_FP16);
}

static void add_fp32(const struct as_sum_inputs *terms)
{
    add(terms, AS_FP32);
}

static void add_bf16(const struct as_sum_inputs *terms)
{
    add(terms, AS_BF16);
}

as_sum_fn *as_sum_fn_for(enum as_dtype dtype)
{
    return dtype == AS_FP32 ? add_fp32 : dtype == AS_FP16 ? add_fp16 : add_bf16;
}

void as_sum_doubles(const struct as_sum_inputs *terms)
{
    for (size_t i = 0; i < terms->bytes / sizeof(double); i++) {
        double sum = ((const double *)term(terms, 0))[i];
        for (int r = 1; r < terms->ranks; r++)
            sum += ((const double *)term(terms, r))[i];
        ((double *)terms->own)[i] = sum;
    }
}
