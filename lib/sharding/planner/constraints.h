/* What the user allows for each table: its sharding types, and perhaps only one device. */
#ifndef AS_SHARDING_PLANNER_CONSTRAINTS_H
#define AS_SHARDING_PLANNER_CONSTRAINTS_H

#include "sharding/plan/plan.h"

struct as_constraints {
    unsigned types;  /* a bit for each sharding type */
    int device;      /* -1 for any */
    bool is_default; /* nobody has chosen its types */
};

/* What options say. An entry names its table by name, or else by position. */
struct as_constraint_options {
    struct as_constraints for_all;
    struct as_entry {
        const char *table;
        struct as_constraints rule;
    } * entries;
    size_t count;
    struct as_pool pool;
};

/* From "A,B", "TABLE=DEVICE,..." and "TABLE=A+B,...". Each may be NULL. Tables are replicated
 * only if `replicates` or a list says so: TorchRec fuses no optimizer into a replica. Free the book
 * after a failure too. */
bool as_constraint_options_parse(struct as_constraint_options *book, const char *types, const char *pins,
                       const char *limits, bool replicates, struct as_error *err);
void as_constraint_options_free(struct as_constraint_options *book);

/* A rule for each table, in the plan's pool. An entry wins over a table's own fields, and either
 * over the types for all. A pinned table stays whole. */
struct as_constraints *as_constraints_resolve(const struct as_constraint_options *book, const struct as_task *task,
                             struct as_plan *plan, struct as_error *err);

/* Fails with AS_BAD_PLAN at the first table that breaks its rule. */
bool as_constraints_check(const struct as_constraints *rules, const struct as_task *task,
                    const struct as_plan *plan, struct as_error *err);

#endif
