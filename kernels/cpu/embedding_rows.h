/* The inner loops of the CPU backend, which rows.c provides once for each instruction set. They
 * run on one thread and trust their arguments. */
#ifndef AS_KERNELS_CPU_EMBEDDING_ROWS_H
#define AS_KERNELS_CPU_EMBEDDING_ROWS_H

#include "kernels/backend.h"

/* One id of the backward pass: its row, which the sort orders by, above a number that leads to
 * its gradient. */
typedef uint64_t as_entry;

static inline as_entry as_make_entry(uint32_t row, uint32_t source)
{
    return (as_entry)row << 32 | source;
}

static inline uint32_t as_entry_row(as_entry entry)
{
    return (uint32_t)(entry >> 32);
}

struct as_gradient_source {
    const float *gradient;
    float scale;
};

/* A table's entries. An entry's number is a position in `sources`; or, when that
 * is NULL, a sample, whose unscaled gradient is at gradient + number * stride. */
struct as_runs {
    const struct as_bag_table *table;
    const as_entry *entries;
    size_t count;
    const struct as_gradient_source *sources;
    const float *gradient;
    size_t stride;
    bool will_update; /* so weights and state are worth prefetching */
};

struct as_cpu_isa {
    const char *name;

    /* Forward, for samples [first, end). */
    void (*pool)(const struct as_bag_table *, const struct as_bag_lookup *, uint32_t first,
                 uint32_t end);
    /* Sums entries [first, end), which must be sorted, and whole runs. Returns how many rows it
     * wrote. */
    size_t (*sum_runs)(const struct as_runs *, size_t first, size_t end, uint32_t *rows,
                       float *sums);
    /* Adds each entry's gradient to its row of `sums`, in their order, and marks the row as seen.
     */
    void (*tally)(const struct as_runs *, float *sums, bool *seen);
    /* With `cold`, it prefetches the rows itself. */
    void (*update)(const struct as_bag_table *, const struct as_hparams *, const uint32_t *rows,
                   const float *sums, size_t count, bool cold);
    /* Copies a lookup's output gradients to where they lie back to back. */
    void (*pack)(const struct as_bag_lookup *, size_t dim, float *to);

    void (*fill)(void *to, size_t first, size_t end, struct as_fill fill);
    size_t (*count_below)(const uint32_t *values, size_t count, uint32_t bound);
    bool (*is_rising)(const uint32_t *values, size_t count);

    const struct as_dense_ops *dense;
};

extern const struct as_cpu_isa as_cpu_portable, as_cpu_avx2, as_cpu_avx512;

#endif
