/* Replanning: the previous plans that --from names, and the bytes that a new plan would move. */
#ifndef AS_SHARDING_PLANNER_REPLAN_H
#define AS_SHARDING_PLANNER_REPLAN_H

#include "cluster/cluster.h"
#include "sharding/cost/estimator.h"
#include "sharding/cost/id_shares.h"

/* The plans in a --from file. A zeroed one is empty. */
struct as_previous_plans {
    const char *path;
    struct as_previous_plan {
        struct as_task task;
        struct as_plan plan;
        int64_t number;                         /* the record's "task", or -1 */
        struct as_cost_estimator_options costs; /* that its step was predicted with */
        const char *conflict; /* an option whose default would differ from the first plan's */
    } * items;
    size_t count, capacity;
};

/* Every record must hold a valid plan. Free the result after a failure too. */
bool as_previous_plans_read(struct as_previous_plans *plans, const char *path,
                            struct as_error *err);
/* Gives the costs that the user did not name the values of the first plan, and marks the plans
 * that cannot share its defaults. An estimator of AS_UNSET was not named. */
bool as_previous_plans_inherit(struct as_previous_plans *plans,
                               const struct as_cluster_options *cluster,
                               struct as_cost_estimator_options *costs, struct as_error *err);
void as_previous_plans_free(struct as_previous_plans *plans);

/* Where the current task's tables were in the previous plan. Tables are matched by name, or else by
 * id, or else by position. */
struct as_replan {
    const char *path;
    const struct as_previous_plan *previous;
    struct as_previous_table {
        const struct as_shard *shards; /* none, for a new table */
        size_t count;
        enum as_sharding type;
        int64_t rows;
    } * tables;
};

/* Uses the only previous plan, or else the one for an equal task, or else the one with the same
 * task `number`. */
bool as_replan_create(struct as_replan *replan, const struct as_previous_plans *plans,
                      const struct as_task *task, int64_t number, struct as_mem_arena *arena,
                      struct as_error *err);

/* The bytes of a shard's weights and optimizer state that already exist on another device. */
double as_shard_moved_bytes(const struct as_replan *replan, const struct as_task *task,
                            const struct as_shard *shard);
double as_plan_moved_bytes(const struct as_replan *replan, const struct as_task *task,
                           const struct as_plan *plan);

/* Rebuilds the previous plan for the task that `shares` was started on, with its own devices but
 * the `current` plan's links. Row-wise shards are resized for tables that have grown or shrunk.
 * *exists is false if tables were added or changed their dim. Free the plan in any case. */
bool as_replan_baseline(const struct as_replan *replan, struct as_id_shares *shares,
                        const struct as_plan *current, struct as_plan *plan, bool *exists,
                        struct as_error *err);

/* Writes the "replan" member for a plan that takes `step_ms`: the moves, the changes of sharding
 * type and the predicted gain. */
bool as_replan_emit(const struct as_replan *replan, struct as_cost_estimator *estimator,
                    struct as_id_shares *shares, const struct as_plan *plan, double step_ms,
                    struct as_strbuf *out, struct as_error *err);

#endif
