#include "sharding/cost/estimator.h"

#include "core/emit.h"
#include "sharding/cost/lookup_formula.h"
#include "sharding/cost/torchrec_estimator.h"

#include <math.h>

const char *const as_estimator_names[] = {"formula", "torchrec", NULL};

bool as_cost_estimator_open(struct as_cost_estimator *p, struct as_cost_estimator_options o, struct as_error *err)
{
    *p = (struct as_cost_estimator){.estimator = (enum as_estimator_kind)o.estimator};
    if (!as_hardware_load(&p->hardware, o.hardware ? o.hardware : AS_DEFAULT_HARDWARE, err))
        return false;
    if (o.cost_model && p->estimator == AS_ESTIMATOR_TORCHREC)
        return as_fail(err, AS_USAGE,
                       "--estimator torchrec and --cost-model both give the costs; leave one out");
    p->comm = p->estimator == AS_ESTIMATOR_TORCHREC
                  ? as_torchrec_comm_model(p->hardware.lookup.bytes_per_second)
                  : as_default_comm_model;
    return !o.cost_model || (as_dense_open_cpu(&p->dense, err) &&
                             as_cost_model_load(&p->model, &p->dense, o.cost_model, err));
}

void as_cost_estimator_close(struct as_cost_estimator *p)
{
    as_reuse_profiler_free(&p->profiler);
    as_cost_model_free(&p->model);
    as_dense_close(&p->dense);
    as_hardware_free(&p->hardware);
}

bool as_cost_estimator_set_task(struct as_cost_estimator *p, const struct as_task *task,
                     const struct as_observer *observer, struct as_error *err)
{
    size_t stated = 0, lacking = 0;
    for (size_t t = task->ntables; t-- > 0;) {
        stated += task->tables[t].has_cost;
        lacking = task->tables[t].has_cost ? lacking : t;
    }
    p->task = task;
    p->source = p->model.path                           ? AS_COST_FROM_MODEL
                : p->estimator == AS_ESTIMATOR_TORCHREC ? AS_COST_FROM_TORCHREC
                : stated                                ? AS_COST_FROM_TABLES
                                                        : AS_COST_FROM_FORMULA;
    if (p->source == AS_COST_FROM_MODEL)
        as_cost_warn_mismatch(&p->model, task, NULL, observer);
    if (p->source != AS_COST_FROM_TABLES && stated)
        as_notice(observer, "costs come from %s, and not from the tables' cost_ms",
                  p->model.path ? p->model.path : "TorchRec's estimator");
    return p->source != AS_COST_FROM_TABLES || stated == task->ntables ||
           as_fail(err, AS_BAD_INPUT, "%s has no cost_ms, though others do; give all or none",
                   as_table_label(task, lacking).text);
}

/* Two loads: an empty one, and one of this shard. */
static bool ask_model(struct as_cost_estimator *p, const struct as_plan *plan, const struct as_shard *shard,
                      double *ms, struct as_error *err)
{
    const struct as_cost_architecture *architecture = p->model.architecture;
    double row[AS_MAX_FEATURE_WIDTH], both[2];
    const struct as_feature_matrix rows = {architecture->width, row, 1};
    const struct as_load_batch batch = {
        &rows, &(uint32_t){0}, &(uint32_t){0}, (uint32_t[]){0, 1}, 1, 1, 2};
    if (!architecture->describe(&p->model.profiler, p->task, plan, shard, row, err) ||
        !architecture->forward(&p->model, &batch, both, err))
        return false;
    *ms = fmax(both[1] - both[0], 1e-9);
    return isfinite(both[1] - both[0]) ||
           as_fail(err, AS_BAD_INPUT, "%s gives a time that is not finite", p->model.path);
}

bool as_estimate_shard(struct as_cost_estimator *p, const struct as_plan *plan, const struct as_shard *shard,
                    double *ms, struct as_error *err)
{
    struct as_workload workload;
    *ms = 0;
    if (as_range_size(shard->cols) == 0)
        return true;
    if (p->source == AS_COST_FROM_MODEL)
        return ask_model(p, plan, shard, ms, err);
    if (p->source == AS_COST_FROM_TABLES) {
        *ms = p->task->tables[shard->table].cost_ms;
        return plan->sharding[shard->table] == AS_TABLE_WISE ||
               as_fail(err, AS_BAD_INPUT, "%s is %s, but a cost_ms is for a whole table",
                       as_table_label(p->task, shard->table).text,
                       as_sharding_names[plan->sharding[shard->table]]);
    }
    if (p->source == AS_COST_FROM_TORCHREC) {
        *ms = as_torchrec_compute_ms(p->task, plan, shard, p->hardware.lookup.bytes_per_second);
        return true;
    }
    if (!as_shard_workload(&p->profiler, p->task, plan, shard, &workload, err))
        return false;
    *ms = as_lookup_ms(&p->hardware.lookup, &workload);
    return true;
}

double as_launch_ms(const struct as_cost_estimator *p)
{
    return p->source == AS_COST_FROM_FORMULA ? p->hardware.lookup.launch_us / 1e3 : 0;
}

static bool add_up(struct as_cost_estimator *p, const struct as_plan *plan, double *ms,
                   struct as_error *err)
{
    for (int d = 0; d < plan->ndevices; d++)
        ms[d] = 0;
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        double own;
        if (!as_estimate_shard(p, plan, s, &own, err))
            return false;
        ms[s->device] += own + (ms[s->device] == 0 && own > 0 ? as_launch_ms(p) : 0);
    }
    return true;
}

static int slowest_device(const struct as_plan *plan, const struct as_prediction *f)
{
    int slowest = 0;
    for (int d = 1; d < plan->ndevices; d++)
        slowest = f->compute_ms[d] > f->compute_ms[slowest] ? d : slowest;
    return slowest;
}

bool as_estimate_plan(struct as_cost_estimator *p, const struct as_plan *plan, struct as_pool *pool,
                   struct as_prediction *f, struct as_error *err)
{
    if (!f->compute_ms && !AS_POOL_NEW(pool, f->compute_ms, plan->ndevices, err))
        return false;
    const bool ok = p->source == AS_COST_FROM_MODEL
                        ? as_cost_predict(&p->model, p->task, plan, f->compute_ms, err)
                        : add_up(p, plan, f->compute_ms, err);
    if (!ok || !as_estimate_comm(&p->comm, p->task, plan, &f->comm, err))
        return false;
    for (int d = 0; d < plan->ndevices; d++)
        f->compute_ms[d] /= as_device_speed(&plan->topology, d);
    f->step_ms = f->compute_ms[slowest_device(plan, f)] + f->comm.total_ms;
    return true;
}

static void emit_collectives(const struct as_plan *plan, const struct as_comm_estimate *comm,
                             enum as_comm_phase phase, struct as_text *out)
{
    for (enum as_sharding type = 0; type < AS_SHARDING_TYPES; type++) {
        const struct as_phase_time *time = &comm->phases[phase][type];
        if (time->ms == 0)
            continue;
        as_emit_open(out, NULL, '{');
        as_emit_string(out, "phase", as_comm_phase_names[phase]);
        as_emit_string(out, "sharding", as_sharding_names[type]);
        as_emit_string(out, "collective", as_collective_name(plan, type, phase));
        as_emit_int(out, "device", time->device);
        as_emit_real(out, "bytes", ceil(time->bytes));
        as_emit_real(out, "ms", as_round_ms(time->ms));
        as_emit_close(out, '}');
    }
}

/* Forward and backward compute are priced as one, which stands where the first of them runs. */
static void emit_phases(const struct as_plan *plan, const struct as_prediction *f,
                        struct as_text *out)
{
    const int slowest = slowest_device(plan, f);
    as_emit_open(out, "phases", '[');
    emit_collectives(plan, &f->comm, AS_PHASE_IDS, out);
    as_emit_open(out, NULL, '{');
    as_emit_string(out, "phase", "compute");
    as_emit_int(out, "device", slowest);
    as_emit_real(out, "ms", as_round_ms(f->compute_ms[slowest]));
    as_emit_close(out, '}');
    emit_collectives(plan, &f->comm, AS_PHASE_FORWARD, out);
    emit_collectives(plan, &f->comm, AS_PHASE_BACKWARD, out);
    as_emit_close(out, ']');
}

void as_cost_estimator_emit(const struct as_cost_estimator *p, const struct as_plan *plan,
                      const struct as_prediction *f, struct as_text *out)
{
    const char *const names[] = {
        [AS_COST_FROM_FORMULA] = "built-in formula",
        [AS_COST_FROM_TORCHREC] = "torchrec",
        [AS_COST_FROM_TABLES] = "cost_ms",
        [AS_COST_FROM_MODEL] = p->model.path,
    };
    as_predicted_latencies_emit(names[p->source], &p->model.conditions, f->compute_ms, plan->ndevices, out);
    if (p->source == AS_COST_FROM_FORMULA || p->source == AS_COST_FROM_TORCHREC)
        as_emit_string(out, "preset", p->hardware.name);
    if (plan->topology.has_links) {
        as_emit_open(out, "comm_ms", '[');
        for (int d = 0; d < plan->ndevices; d++)
            as_emit_real(out, NULL, as_round_ms(f->comm.total_ms));
        as_emit_close(out, ']');
    }
    emit_phases(plan, f, out);
    as_emit_real(out, "step_ms", as_round_ms(f->step_ms));
}
