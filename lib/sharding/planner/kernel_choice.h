/* Chooses each table's compute kernel and cache size, for budgets of device and host memory.
 *
 * A table's candidates are fused, fused_uvm, and fused_uvm_caching at many cache sizes. Choosing
 * one for each table so as to minimise the total time is a multiple-choice knapsack problem. We
 * solve its Lagrangian relaxation, which puts a price in milliseconds on a byte of each memory
 * tier, and then spend what is left of the budget greedily.
 *
 * The cached shards of one FBGEMM call all get lines as wide as the widest of them. So the choice
 * is made for several limits on that width, under which a wider table must be cut by columns to be
 * cached, and the fastest result wins. */
#ifndef AS_SHARDING_PLANNER_KERNEL_CHOICE_H
#define AS_SHARDING_PLANNER_KERNEL_CHOICE_H

#include "sharding/planner/enumerator.h"

/* The totals over a table's shards, under its simplest sharding option. */
struct as_kernel_candidate {
    size_t table;
    struct as_kernel_config config;
    double ms, bytes[AS_MEMORY_TIERS];
};

/* Another candidate, which is faster than its table's chosen one. */
struct as_kernel_upgrade {
    const struct as_kernel_candidate *candidate;
    double ms_per_byte; /* that it saves */
};

enum { AS_MAX_LINE_WIDTHS = 6 };

struct as_kernel_chooser {
    size_t ntables;
    double capacity[AS_MEMORY_TIERS]; /* of all devices together, less what every device needs */
    struct as_kernel_menu {
        struct as_kernel_candidate *items; /* table t has those from starts[t] to starts[t + 1] */
        size_t *starts;
    } menus[AS_MAX_LINE_WIDTHS]; /* one for each line width under which every table has a candidate
                                  */
    size_t nmenus;

    /* The latest choice. */
    const struct as_kernel_candidate **chosen;
    struct as_kernel_upgrade *upgrades; /* the most rewarding first */
    size_t nupgrades;
};

/* Allocates in the space's arena. Fails with AS_NO_FIT if a table fits under no kernel. */
bool as_kernel_chooser_create(struct as_kernel_chooser *chooser, struct as_search_space *space,
                              struct as_error *err);

/* Chooses within a share of each tier's capacity. If nothing fits that, it chooses what comes
 * closest. `rank` is 0 for the best width of lines, 1 for the next, and below nmenus. Returns the
 * bytes by which the choice exceeds the whole capacities, if any. */
double as_choose_kernels(struct as_kernel_chooser *chooser, const double shares[AS_MEMORY_TIERS],
                         size_t rank);

#endif
