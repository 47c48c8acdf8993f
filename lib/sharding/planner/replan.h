/* Replanning: the earlier plans that --from names, and what a new plan would have to move. */
#ifndef AS_SHARDING_PLANNER_REPLAN_H
#define AS_SHARDING_PLANNER_REPLAN_H

#include "sharding/cost/id_shares.h"
#include "sharding/cost/estimator.h"

/* Zeroed, it is empty. */
struct as_previous_plans {
    const char *path;
    struct as_previous_plan {
        struct as_task task;
        struct as_plan plan;
        int64_t number; /* the record's "task", or -1 */
    } * items;
    size_t count, capacity;
};

/* Every record must hold a sound plan. Free the archive after a failure too. */
bool as_previous_plans_read(struct as_previous_plans *archive, const char *path, struct as_error *err);
void as_previous_plans_free(struct as_previous_plans *archive);

/* Where the present task's tables lay. They are matched by name, or else by id, or else by
 * position.
 */
struct as_replan {
    const char *path;
    const struct as_previous_plan *earlier;
    struct as_previous_table {
        const struct as_shard *shards; /* none, for a new table */
        size_t count;
        enum as_sharding type;
        int64_t rows;
    } * tables;
};

/* Takes the archive's only plan, or else the one for an equal task, or else for the same `number`.
 */
bool as_replan_create(struct as_replan *origin, const struct as_previous_plans *archive,
                    const struct as_task *task, int64_t number, struct as_pool *pool,
                    struct as_error *err);

/* The weights and state of a shard that exist, but not yet on its device. */
double as_shard_moved_bytes(const struct as_replan *origin, const struct as_task *task,
                      const struct as_shard *shard);
double as_plan_moved_bytes(const struct as_replan *origin, const struct as_task *task,
                           const struct as_plan *plan);

/* The earlier plan, on its own devices but with the `present` plan's links, for the task that
 * `shares` was started on. Its row blocks follow tables that have grown or shrunk. *exists is false
 * if tables have come, or changed width. Free the plan in any case. */
bool as_replan_baseline(const struct as_replan *origin, struct as_id_shares *shares,
                       const struct as_plan *present, struct as_plan *plan, bool *exists,
                       struct as_error *err);

/* The member "replan" of a plan that takes `step_ms`: what moves, which tables change their type,
 * and what is gained. */
bool as_replan_emit(const struct as_replan *origin, struct as_cost_estimator *pricer,
                    struct as_id_shares *shares, const struct as_plan *plan, double step_ms,
                    struct as_text *out, struct as_error *err);

#endif
