#include "sharding/measure/measure.h"

#include "core/emit.h"
#include "core/machine.h"
#include "core/number.h"
#include "core/random.h"
#include "core/stage.h"
#include "sharding/plan/conditions.h"
#include "sharding/plan/latency.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct held {
    struct as_record record;
    struct as_task task;
    struct as_plan plan;
    bool is_waiting; /* to be timed */
};

struct measuring {
    struct as_stage stage;
    struct as_harness rig;
    struct as_index_cache feed;
    FILE *out;      /* NULL on every rank but the first */
    bool leads;     /* this is the first of some ranks */
    bool is_broken; /* a group was left half done, so the ranks are out of step */
    int64_t window; /* 0 for all */
    uint64_t run;   /* tells this stream's groups from another's */
    int64_t group;
    struct held *held;
    size_t nheld, capacity;
};

struct as_measure_options as_measure_defaults(void)
{
    return (struct as_measure_options){.window = "16", .input = "-"};
}

static void free_held(struct held *held)
{
    as_record_free(&held->record);
    as_task_free(&held->task);
    as_plan_free(&held->plan);
}

static bool is_same_string(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool is_same_task(const struct as_task *a, const struct as_task *b)
{
    return a->content == b->content && is_same_string(a->data_dir, b->data_dir) &&
           is_same_string(a->trace_fingerprint, b->trace_fingerprint);
}

static void emit_ranks(const struct as_harness *rig, const struct as_plan_measurement *trial, struct as_text *out)
{
    const struct as_place *place = as_comm_place(rig->comm);
    as_emit_bool(out, "distributed", true);
    as_emit_int(out, "ranks", place->ranks);
    as_emit_int(out, "hosts", place->hosts);
    as_emit_string(out, "carrier", as_comm_carrier(rig->comm));
    as_emit_bool(out, "shared_cores", place->shares_cores);
    as_emit_real(out, "step_ms", trial->step_ms);
    as_emit_reals(out, "comm_ms", trial->comm_ms, (size_t)place->ranks);
    as_emit_reals(out, "wait_ms", trial->wait_ms, (size_t)place->ranks);
}

static void add_timings(const struct measuring *m, const struct as_plan_measurement *trial,
                        struct as_record *record)
{
    const struct as_backend *backend = m->rig.arenas[0].backend;
    struct as_text text = {0};
    struct as_conditions work = {0};
    as_conditions_of_task(&work, m->feed.task);
    as_emit_string(&text, "backend", backend->name);
    as_emit_string(&text, "hardware", backend->hardware);
    as_emit_string(&text, "kernels", backend->kernels);
    const int gpus = m->rig.comm ? trial->plan->ndevices : m->rig.narenas;
    as_emit_int(&text, backend->threads ? "threads" : "gpus",
                backend->threads ? backend->threads : gpus);
    as_emit_int(&text, "batch_size", m->feed.task->batch_size);
    as_emit_string(&text, "dtype", work.values[AS_ON_DTYPE]);
    as_emit_string(&text, "indices", m->feed.is_traced ? "trace" : "synthetic");
    as_emit_string(&text, "protocol", as_protocol_names[m->rig.protocol]);
    as_emit_int(&text, "rounds", m->rig.rounds);
    as_emit_hash(&text, "run", m->run);
    as_emit_int(&text, "group", m->group);
    as_latencies_emit(trial->latencies_ms, trial->plan->ndevices, &text);
    as_emit_reals(&text, "fastest_ms", trial->fastest_ms, (size_t)trial->plan->ndevices);
    as_emit_real(&text, "noise", round(trial->noise * 1e4) / 1e4);
    if (m->rig.comm)
        emit_ranks(&m->rig, trial, &text);
    as_record_set_members(record, as_timings_key(backend), &text);
    as_text_free(&text);
}

/* A prediction is about to stand beside a measurement, which may be of another machine. */
static void check_prediction(const struct measuring *m, const cJSON *predicted)
{
    const char *model = cJSON_GetStringValue(as_json_get(predicted, "model"));
    struct as_conditions fitted = {0}, here = {0};
    struct as_error ignored;
    as_conditions_of_backend(&here, m->rig.arenas[0].backend);
    if (model && as_conditions_read(&fitted, predicted, &ignored))
        as_conditions_warn(&fitted, &here, model, m->stage.observer);
}

static bool start_trial(struct as_plan_measurement *trial, const struct as_plan *plan, struct as_pool *pool,
                        struct as_error *err)
{
    trial->plan = plan;
    return AS_POOL_NEW(pool, trial->latencies_ms, plan->ndevices, err) &&
           AS_POOL_NEW(pool, trial->fastest_ms, plan->ndevices, err) &&
           AS_POOL_NEW(pool, trial->comm_ms, plan->ndevices, err) &&
           AS_POOL_NEW(pool, trial->wait_ms, plan->ndevices, err);
}

/* Rank 0 sends the others a group's records, one to a line. */
static bool announce(const struct measuring *m, const size_t *members, size_t count,
                     struct as_error *err)
{
    struct as_text lines = {0};
    for (size_t i = 0; i < count; i++)
        as_text_printf(&lines, "{%s}\n", as_text_string(&m->held[members[i]].record.text));
    const bool ok = as_text_ok(&lines, err) && as_comm_announce(m->rig.comm, &lines, true, err);
    as_text_free(&lines);
    return ok;
}

/* False ends the stream; a failure of the group alone is left in its trials. */
static bool run_trials(struct measuring *m, const struct as_task *task, struct as_plan_measurement *trials,
                       size_t count, struct as_error *err)
{
    struct as_error why;
    bool timed = as_index_cache_begin_task(&m->feed, task, &why);
    if (!m->rig.comm)
        timed = timed && as_harness_time(&m->rig, &m->feed, trials, count, &why);
    else if ((timed = as_comm_agree(m->rig.comm, timed, &why)) &&
             !as_harness_time_distributed(&m->rig, &m->feed, trials, count, err))
        return false;
    for (size_t i = 0; !timed && i < count; i++)
        trials[i] = (struct as_plan_measurement){.failed = true, .error = why};
    return true;
}

/* Times the first record together with all later ones that wait with the same task. */
static bool time_group(struct measuring *m, struct held *first, struct as_error *err)
{
    struct as_pool pool = {0};
    struct as_plan_measurement *trials;
    size_t *members, count = 0;
    bool ok = AS_POOL_NEW(&pool, members, m->nheld, err);
    for (size_t i = (size_t)(first - m->held); ok && i < m->nheld; i++)
        if (m->held[i].is_waiting && is_same_task(&m->held[i].task, &first->task))
            members[count++] = i;
    ok = ok && AS_POOL_NEW(&pool, trials, count, err);
    for (size_t i = 0; ok && i < count; i++)
        ok = start_trial(&trials[i], &m->held[members[i]].plan, &pool, err);

    ok = ok && (!m->leads || announce(m, members, count, err)) &&
         run_trials(m, &first->task, trials, count, err);
    m->is_broken = !ok;
    for (size_t i = 0; ok && i < count; i++) {
        struct held *held = &m->held[members[i]];
        held->is_waiting = false;
        if (trials[i].failed)
            as_stage_fail(&m->stage, &held->record, &trials[i].error, NULL);
        else
            add_timings(m, &trials[i], &held->record);
    }
    m->group++;
    as_index_cache_end_task(&m->feed);
    as_pool_clear(&pool);
    return ok;
}

static bool release(struct measuring *m, struct as_error *err)
{
    bool ok = true;
    for (struct held *held = m->held; held && held < m->held + m->nheld; held++) {
        ok = ok && (!held->is_waiting || time_group(m, held, err)) &&
             (!m->out || as_record_write(&held->record, m->out, err));
        free_held(held);
    }
    m->nheld = 0;
    return ok;
}

/* Takes over the record. Unless the window is all, only records behind a waiting one are held, so
 * the first that is held has the group's task. */
static bool hold(struct measuring *m, struct as_record record, struct as_error *err)
{
    struct held held = {record}, *all = NULL;
    struct as_error why;
    if (as_stage_claim(&m->stage, &held.record)) {
        held.is_waiting =
            as_task_read(&held.task, record.json, m->stage.observer, &why) &&
            as_plan_read(&held.plan, &held.task, record.json, &why) &&
            as_plan_refresh(&held.plan, &held.task, &held.record, &why) &&
            (!m->rig.comm ||
             as_plan_check_ranks(&held.plan, as_comm_place(m->rig.comm)->ranks, &why));
        if (held.is_waiting)
            check_prediction(m, as_json_get(record.json, "predicted"));
        else
            as_stage_fail(&m->stage, &held.record, &why, NULL);
    }
    bool ends_group =
        m->window && m->nheld > 0 && held.is_waiting && !is_same_task(&m->held->task, &held.task);
    if ((ends_group && !release(m, err)) ||
        !(all = as_grow(m->held, &m->capacity, m->nheld + 1, sizeof held, err))) {
        free_held(&held);
        return false;
    }
    m->held = all;
    all[m->nheld++] = held;
    return (all->is_waiting && (int64_t)m->nheld != m->window) || release(m, err);
}

static bool parse_window(const char *text, int64_t *window, struct as_error *err)
{
    return strcmp(text, "all") == 0 || as_parse_int(text, "--window", 1, 1000000, window, err) ||
           as_fail(err, AS_USAGE, "--window is \"%.60s\"; it must be all, or 1 to 1000000", text);
}

static bool read_stream(struct measuring *m, const struct as_measure_options *options,
                        struct as_error *err)
{
    struct as_record record;
    struct as_error unread;
    enum as_next next = AS_NEXT_END;
    bool ok = as_stage_open(&m->stage, options->input, err);
    while (ok && (next = as_stage_read(&m->stage, &record, &unread)) == AS_NEXT_ITEM)
        ok = hold(m, record, err);
    ok = ok && release(m, err); /* even if the rest of the input is unreadable */
    if (ok && next == AS_NEXT_FAILED)
        *err = unread;
    return ok && next == AS_NEXT_END;
}

/* The other ranks time what rank 0 announces, until that is nothing. */
static bool follow(struct measuring *m, struct as_error *err)
{
    struct as_text lines = {0};
    bool ok = true;
    m->window = 0;
    while (ok && (ok = as_comm_announce(m->rig.comm, &lines, true, err)) && lines.length > 0) {
        for (const char *line = lines.data, *end; ok && (end = strchr(line, '\n'));
             line = end + 1) {
            struct as_record record = {0};
            ok = as_record_parse(&record, line, (size_t)(end - line), err) && hold(m, record, err);
        }
        ok = ok && release(m, err);
    }
    as_text_free(&lines);
    return ok;
}

static bool take_part(struct measuring *m, const struct as_measure_options *options,
                      struct as_error *err)
{
    struct as_error unsent;
    as_station_warn_of_sharing(m->rig.comm, m->stage.observer);
    if (!m->leads)
        return follow(m, err) && as_comm_agree(m->rig.comm, true, err);
    const bool ok = read_stream(m, options, err);
    return !m->is_broken &&
           as_comm_announce(m->rig.comm, &(struct as_text){0}, true, ok ? err : &unsent) &&
           as_comm_agree(m->rig.comm, ok, err);
}

bool as_measure_stream(const struct as_measure_options *options, FILE *out,
                       const struct as_observer *observer, int64_t *failures, struct as_error *err)
{
    static const char *const clears[] = {"measured", "simulated", NULL};
    static const char *const redoes[] = {"measure", NULL};
    struct as_comm *comm = options->rig.comm;
    const bool follows = comm && as_comm_place(comm)->rank > 0;
    struct measuring m = {
        .stage = {"measure", clears, redoes, observer},
        .feed = {(enum as_indices)options->indices, options->data_dir, options->seed, observer},
        .out = follows ? NULL : out,
        .leads = comm && !follows,
        .run = as_hash_real(as_hash((uint64_t)time(NULL), (uint64_t)getpid()), as_now()),
    };
    bool ok = parse_window(options->window, &m.window, err) &&
              (!options->data_dir || options->indices != AS_INDICES_SYNTHETIC ||
               as_fail(err, AS_USAGE,
                       "--data-dir names a trace, which --indices synthetic would not use"));
    ok = (comm ? as_comm_agree(comm, ok, err) : ok) &&
         as_harness_open(&m.rig, &options->rig, observer, err);
    if (ok && m.rig.arenas[0].backend->is_emulated)
        as_notice(
            observer,
            "this GPU is emulated, so its times are no measurements and go under \"simulated\"");
    ok = ok && (comm ? take_part : read_stream)(&m, options, err);

    *failures = follows ? 0 : m.stage.failures;
    while (m.nheld > 0)
        free_held(&m.held[--m.nheld]);
    free(m.held);
    as_index_cache_close(&m.feed);
    as_stage_close(&m.stage);
    as_harness_close(&m.rig);
    return ok;
}
