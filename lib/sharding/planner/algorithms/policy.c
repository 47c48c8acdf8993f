/* --alg autoshard: follows a policy that was trained by as-train or by AutoShard itself. */
#include "sharding/rl/policy.h"
#include "core/unused_options.h"
#include "sharding/planner/algorithm.h"
#include "sharding/rl/checkpoint.h"

#define POLICY_FOLDER "logs/autoshard/"

struct loaded_policy {
    const char *path;
    struct as_dense dense;
    struct as_policy policy;
    struct as_reuse_profiler profiler;
};

static bool load_policy(void *state, const struct as_planner *p, struct as_error *err)
{
    static const char ours[] = POLICY_FOLDER AS_MODEL_FILE, theirs[] = POLICY_FOLDER "model.tar";
    struct loaded_policy *s = state;
    s->path = p->options.checkpoint;
    if (!s->path && as_path_exists(ours) && as_path_exists(theirs))
        as_warn(p->observer, "using %s, and not the model.tar beside it", ours);
    if (!s->path)
        s->path = as_path_exists(ours) ? ours : as_path_exists(theirs) ? theirs : NULL;
    if (!s->path)
        return as_fail(err, AS_IO,
                       "--alg autoshard needs a policy, and there is neither %s nor %s; make one "
                       "with as-train, or name one with --checkpointpath",
                       ours, theirs);
    if (as_policy_checkpoint_is_untrained(s->path))
        as_warn(p->observer, "%s is untrained, so its plans are no better than random", s->path);
    return as_dense_open_cpu(&s->dense, err) && as_policy_load(&s->policy, &s->dense, s->path, err);
}

static void free_policy(void *state)
{
    struct loaded_policy *s = state;
    as_reuse_profiler_free(&s->profiler);
    as_policy_free(&s->policy);
    as_dense_close(&s->dense);
}

static bool place(struct as_planner *p, struct as_plan_attempt *a,
                  struct as_sharding_problem *problem, struct as_error *err)
{
    struct loaded_policy *s = a->state;
    struct as_provenance use = {0};
    double *ms;
    as_provenance_of_task(&use, problem->task);
    as_provenance_warn(&s->policy.provenance, &use, s->path, p->observer);
    if (!AS_ARENA_NEW(&a->plan.arena, ms, a->plan.ndevices, err) ||
        !as_place_by_policy(&a->plan, problem->task, &s->policy, &s->profiler, ms, err))
        return false;
    for (int d = 0; d < a->plan.ndevices; d++)
        ms[d] /= as_device_speed(&a->plan.topology, d);
    if (s->policy.uses_cost && !p->options.costs.cost_model)
        as_predicted_latencies_emit(s->path, &s->policy.provenance, ms, a->plan.ndevices,
                                    &a->predicted);
    return true;
}

const struct as_algorithm as_algorithm_autoshard = {
    .name = "autoshard",
    .summary = "a policy from as-train",
    .options = AS_NAMES("checkpointpath"),
    .state_size = sizeof(struct loaded_policy),
    .open = load_policy,
    .close = free_policy,
    .place = place,
};
