#include "train/phase_timer.h"

#include "core/emit.h"
#include "core/machine.h"

#include <math.h>

const char *const as_phase_names[AS_PHASES] = {
    "data", "forward", "loss_and_metrics", "backward", "optimizer", "communication", "coding",
};

struct range_name {
    char text[32];
};

static struct range_name name_iteration(int64_t iteration)
{
    struct range_name name;
    snprintf(name.text, sizeof name.text, "iteration%" PRId64, iteration);
    return name;
}

static void mark(const struct as_phase_timer *c, const char *name)
{
    if (c->is_profiling)
        c->recipe->dense->ops->mark(c->recipe->dense, name);
}

static double comm_seconds(const struct as_phase_timer *c)
{
    const struct as_comm_times times = as_comm_times(c->recipe->comm);
    return times.communicating + times.waiting;
}

/* Ends the latest range. */
static void add_event(struct as_phase_timer *c, const char *name, double start, double end, double comm)
{
    if (!c->is_profiling)
        return;
    mark(c, NULL);
    const struct as_chrome_event event = {
        .name = name,
        .process = as_comm_place(c->recipe->comm)->rank,
        .time_us = 1e6 * (start - c->origin),
        .duration_us = 1e6 * (end - start),
    };
    struct as_text *args = as_chrome_trace_slice(&c->trace, event);
    if (comm > 0)
        as_emit_real(args, "communication_us", round(1e9 * comm) / 1e3);
}

bool as_phase_timer_start_trace(struct as_phase_timer *c, const char *path, struct as_error *err)
{
    const int rank = as_comm_place(c->recipe->comm)->rank;
    char name[32];
    if (!as_comm_agree(c->recipe->comm, as_chrome_trace_create(&c->trace, path, err), err))
        return false;
    c->is_profiling = true;
    c->origin = as_now(); /* the ranks have just met, so their traces line up */
    c->recipe->dense->ops->profile(c->recipe->dense, true);
    snprintf(name, sizeof name, "rank %d", rank);
    as_chrome_trace_name_process(&c->trace, rank, name);
    return true;
}

bool as_phase_timer_stop_trace(struct as_phase_timer *c, struct as_error *err)
{
    bool ok = true;
    if (c->is_profiling) {
        c->recipe->dense->ops->profile(c->recipe->dense, false);
        ok = as_chrome_trace_commit(&c->trace, err);
    }
    c->is_profiling = false;
    as_chrome_trace_discard(&c->trace);
    return ok;
}

void as_phase_timer_begin(struct as_phase_timer *c, int64_t iteration)
{
    c->iteration_start = c->phase_start = as_now();
    c->comm_before = comm_seconds(c);
    c->phase = AS_PHASE_DATA;
    c->latest = (struct as_phase_seconds){1};
    if (c->is_profiling)
        mark(c, name_iteration(iteration).text);
    mark(c, as_phase_names[c->phase]);
}

static void charge(struct as_phase_timer *c, enum as_phase phase, double seconds)
{
    struct as_phase_seconds *const all[] = {&c->latest, &c->interval, &c->whole};
    for (size_t i = 0; i < AS_COUNT(all); i++) {
        all[i]->phases[phase] += seconds;
        all[i]->seconds += seconds;
    }
}

void as_phase_timer_add_coding(struct as_phase_timer *c, double seconds)
{
    charge(c, AS_PHASE_CODING, seconds);
    charge(c, c->phase, -seconds);
}

static bool end_phase(struct as_phase_timer *c, struct as_error *err)
{
    const bool ok = c->recipe->dense->ops->wait(c->recipe->dense, err);
    const double now = as_now(), comm = comm_seconds(c) - c->comm_before;
    charge(c, c->phase, now - c->phase_start - comm);
    charge(c, AS_PHASE_COMMUNICATION, comm);
    add_event(c, as_phase_names[c->phase], c->phase_start, now, comm);
    c->phase_start = now;
    c->comm_before += comm;
    return ok;
}

bool as_phase_timer_enter(struct as_phase_timer *c, enum as_phase phase, struct as_error *err)
{
    const bool ok = end_phase(c, err);
    c->phase = phase;
    mark(c, as_phase_names[phase]);
    return ok;
}

bool as_phase_timer_end(struct as_phase_timer *c, int64_t iteration, struct as_error *err)
{
    const bool ok = end_phase(c, err);
    c->interval.iterations++;
    c->whole.iterations++;
    if (c->is_profiling)
        add_event(c, name_iteration(iteration).text, c->iteration_start, c->phase_start, 0);
    return ok && as_chrome_trace_drain(&c->trace, err);
}
