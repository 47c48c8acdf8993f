/* A range of consecutive integers: rows, columns, samples or elements. */
#ifndef AS_CORE_RANGE_H
#define AS_CORE_RANGE_H

#include "core/core.h"

/* Half-open, and possibly empty. */
struct as_range {
    int64_t first, end;
};

static inline int64_t as_range_size(struct as_range range)
{
    return range.end - range.first;
}

#endif
