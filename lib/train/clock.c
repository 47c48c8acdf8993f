#include "train/clock.h"

#include "core/machine.h"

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

static void mark(const struct as_clock *c, const char *name)
{
    if (c->is_profiling)
        c->recipe->dense->ops->mark(c->recipe->dense, name);
}

static double comm_seconds(const struct as_clock *c)
{
    const struct as_comm_times times = as_comm_times(c->recipe->comm);
    return times.communicating + times.waiting;
}

/* Ends the latest range. */
static void add_event(struct as_clock *c, const char *name, double start, double end, double comm)
{
    if (!c->is_profiling)
        return;
    mark(c, NULL);
    as_text_printf(&c->events,
                   ",\n{\"name\":\"%s\",\"ph\":\"X\",\"pid\":%d,\"tid\":0,\"ts\":%.3f,\"dur\":%.3f",
                   name, as_comm_place(c->recipe->comm)->rank, 1e6 * (start - c->origin),
                   1e6 * (end - start));
    as_text_printf(&c->events, comm > 0 ? ",\"args\":{\"communication_us\":%.3f}}" : "}",
                   1e6 * comm);
}

static bool flush_events(struct as_clock *c, struct as_error *err)
{
    const bool ok = as_file_write_text(&c->trace, &c->events, err);
    as_text_cut(&c->events, 0);
    return ok;
}

bool as_clock_start_profile(struct as_clock *c, const char *path, struct as_error *err)
{
    const int rank = as_comm_place(c->recipe->comm)->rank;
    if (!as_comm_agree(c->recipe->comm, as_file_create(&c->trace, path, err), err))
        return false;
    c->is_profiling = true;
    c->origin = as_now(); /* the ranks have just met, so their traces line up */
    c->recipe->dense->ops->profile(c->recipe->dense, true);
    as_text_printf(&c->events,
                   "{\"traceEvents\":[\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,"
                   "\"args\":{\"name\":\"rank %d\"}}",
                   rank, rank);
    return true;
}

bool as_clock_stop_profile(struct as_clock *c, struct as_error *err)
{
    bool ok = true;
    if (c->is_profiling) {
        c->recipe->dense->ops->profile(c->recipe->dense, false);
        as_text_puts(&c->events, "\n]}\n");
        ok = flush_events(c, err) && as_file_commit(&c->trace, err);
    }
    c->is_profiling = false;
    as_file_discard(&c->trace);
    as_text_free(&c->events);
    return ok;
}

void as_clock_begin(struct as_clock *c, int64_t iteration)
{
    c->iteration_start = c->phase_start = as_now();
    c->comm_before = comm_seconds(c);
    c->phase = AS_PHASE_DATA;
    c->latest = (struct as_times){1};
    if (c->is_profiling)
        mark(c, name_iteration(iteration).text);
    mark(c, as_phase_names[c->phase]);
}

static void charge(struct as_clock *c, enum as_phase phase, double seconds)
{
    struct as_times *const all[] = {&c->latest, &c->interval, &c->whole};
    for (size_t i = 0; i < AS_COUNT(all); i++) {
        all[i]->phases[phase] += seconds;
        all[i]->seconds += seconds;
    }
}

void as_clock_note_coding(struct as_clock *c, double seconds)
{
    charge(c, AS_PHASE_CODING, seconds);
    charge(c, c->phase, -seconds);
}

static bool end_phase(struct as_clock *c, struct as_error *err)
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

bool as_clock_enter(struct as_clock *c, enum as_phase phase, struct as_error *err)
{
    const bool ok = end_phase(c, err);
    c->phase = phase;
    mark(c, as_phase_names[phase]);
    return ok;
}

bool as_clock_end(struct as_clock *c, int64_t iteration, struct as_error *err)
{
    const bool ok = end_phase(c, err);
    c->interval.iterations++;
    c->whole.iterations++;
    if (c->is_profiling)
        add_event(c, name_iteration(iteration).text, c->iteration_start, c->phase_start, 0);
    return ok && (c->events.length < 64 * AS_KIB || flush_events(c, err));
}
