/* Typed wrappers around qsort. */
#include "core/sort.h"

#include <stdlib.h>

static int compare_reals(const void *a, const void *b)
{
    return AS_COMPARE(*(const double *)a, *(const double *)b);
}

void as_sort_reals(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_reals);
}

static int compare_u32(const void *a, const void *b)
{
    return AS_COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

void as_sort_u32(uint32_t *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_u32);
}

static int compare_u64(const void *a, const void *b)
{
    return AS_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

void as_sort_u64(uint64_t *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_u64);
}
