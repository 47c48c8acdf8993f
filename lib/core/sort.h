/* Sorts arrays of numbers in place, in ascending order. NaNs are not allowed. */
#ifndef AS_CORE_SORT_H
#define AS_CORE_SORT_H

#include "core/core.h"

void as_sort_reals(double *values, size_t count);
void as_sort_u32(uint32_t *values, size_t count);
void as_sort_u64(uint64_t *values, size_t count);

#endif
