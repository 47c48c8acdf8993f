/* Per-table constraints, like TorchRec's ParameterConstraints: the allowed sharding types, widths
 * and compute kernels, and optionally the device that a table is pinned to. */
#ifndef AS_SHARDING_PLANNER_CONSTRAINTS_H
#define AS_SHARDING_PLANNER_CONSTRAINTS_H

#include "sharding/plan/plan.h"

struct as_constraints {
    unsigned types;  /* a bit for each sharding type */
    int device;      /* the pinned device, or -1 */
    bool is_default; /* the user has not restricted its types */

    /* as_constraints_resolve sets these. */
    unsigned kernels; /* a bit for each compute kernel */
    int64_t min_cols; /* of a column shard, unless the table is narrower */
    /* The width of every column_wise shard of an unpooled table, or else 0. TorchRec concatenates a
     * collection's unpooled outputs, so their widths must agree. */
    int64_t unpooled_cols;
};

/* Whether a table may be cut into column blocks that are `cols` wide. */
bool as_constraints_allow_cols(const struct as_constraints *constraints,
                               const struct as_table *table, int64_t cols);

/* The constraints from the command line. An entry names its table by NAME or MODULE.NAME, or else
 * by position. */
struct as_constraint_options {
    struct as_constraints defaults;
    struct as_constraint_entry {
        const char *table;
        struct as_constraints constraints;
    } * entries;
    size_t count;
    struct as_mem_arena arena;
};

/* Parses "A,B", "TABLE=DEVICE,..." and "TABLE=A+B,...", any of which may be NULL. data_parallel is
 * allowed only by `replicate` or by name, because TorchRec fuses no optimizer into a replica. Free
 * the result after a failure too. */
bool as_constraint_options_parse(struct as_constraint_options *options, const char *types,
                                 const char *pins, const char *limits, bool replicate,
                                 struct as_error *err);
void as_constraint_options_free(struct as_constraint_options *options);

/* Returns each table's constraints, allocated in the plan's arena. A command-line entry overrides
 * the table's own fields, and both override the defaults. A pinned table stays whole. Only the
 * types that TorchRec has for a table's module remain. */
struct as_constraints *as_constraints_resolve(const struct as_constraint_options *options,
                                              const struct as_task *task, struct as_plan *plan,
                                              struct as_error *err);

/* Fails with AS_BAD_PLAN at the first table that violates its constraints. */
bool as_constraints_check(const struct as_constraints *constraints, const struct as_task *task,
                          const struct as_plan *plan, struct as_error *err);

#endif
