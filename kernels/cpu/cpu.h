/* What the files of the CPU backend share. */
#ifndef AS_KERNELS_CPU_CPU_H
#define AS_KERNELS_CPU_CPU_H

#include "core/alloc.h"
#include "core/team.h"
#include "kernels/cpu/embedding_rows.h"

#include <stdatomic.h>

/* Floats in the block of row sums that waits, in the first-level cache, for its update. */
#define AS_CPU_BLOCK_FLOATS 4096

struct as_cpu {
    struct as_backend backend;
    const struct as_cpu_isa *isa;
    struct as_team *team;
    struct as_buffer sweep; /* read to flush the caches */
    double started;
};

/* A job of the forward pass: some samples of one lookup. */
struct as_forward_job {
    const struct as_bag_lookup *lookup;
    uint32_t first, end;
};

/* Room to sort a table's entries. */
struct as_cpu_sort_space {
    as_entry *entries, *spare;
    struct as_gradient_source *sources;
};

struct as_cpu_table {
    const struct as_bag_table *table;
    const struct as_bag_lookup *lookups;
    size_t nlookups, ids;
    bool needs_sources; /* its gradients are scaled, or come from several lookups */
    bool tallies;       /* it has so few rows for its ids that a sum for each beats sorting */
    bool packs;         /* its gradients are read often enough to repay gathering them */
    struct as_row_partition *parts;
    size_t nparts;
    struct as_cpu_sort_space space; /* shared out among its parts, if it has several */
};

/* A job of the backward pass: one range of a table's rows. Since parts share no row, each sorts,
 * sums and updates alone, with no lock or barrier. */
struct as_row_partition {
    const struct as_cpu_table *table;
    size_t number;
    double work;
    size_t start, count; /* where it left its rows in the table's sparse gradient */
};

/* What one thread reuses from job to job. */
struct as_thread_scratch {
    struct as_cpu_sort_space space;
    float *packed, *tallies, *sums;
    bool *seen;
    uint32_t *rows;
};

struct as_cpu_bound_bags {
    struct as_bound_bags bound;
    const struct as_cpu *cpu;
    struct as_pool pool;
    struct as_cpu_table *tables;
    struct as_forward_job *slices;
    struct as_row_partition **parts; /* most work first */
    size_t nslices, nparts;
    struct as_thread_scratch *desks;
    const struct as_hparams *rates; /* of the call in progress */
    atomic_bool faulted;
};

/* schedule.c */
bool as_cpu_scratch_bytes(struct as_backend *, const struct as_bags *, size_t *, struct as_error *);
struct as_bound_bags *as_cpu_bind(struct as_backend *, const struct as_bags *, void *,
                             struct as_error *);
void as_cpu_unbind(struct as_bound_bags *);

/* passes.c */
bool as_cpu_forward(struct as_bound_bags *, struct as_error *);
bool as_cpu_backward(struct as_bound_bags *, const struct as_hparams *, struct as_error *);
bool as_cpu_update(struct as_bound_bags *, const struct as_hparams *, struct as_error *);
bool as_cpu_wait(struct as_bound_bags *, bool *faulted, struct as_error *);

#endif
