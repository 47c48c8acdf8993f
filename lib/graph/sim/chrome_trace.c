#include "graph/sim/chrome_trace.h"

#include "core/emit.h"

#include <stdlib.h>

enum track { MEMORY, COMPUTE, CHANNEL, TRACKS };

bool as_chrome_trace_create(struct as_chrome_trace *trace, const char *path, struct as_error *err)
{
    *trace = (struct as_chrome_trace){0};
    as_text_puts(&trace->text, "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[");
    return as_file_create(&trace->file, path, err);
}

static bool flush(struct as_chrome_trace *trace, struct as_error *err)
{
    const bool ok = as_file_write_text(&trace->file, &trace->text, err);
    as_text_cut(&trace->text, 0);
    return ok;
}

/* An event is begun, given its own members, and ended, which may write it. */
static struct as_text *begin(struct as_chrome_trace *trace, const char *phase, const char *name,
                             int32_t device, enum track track)
{
    struct as_text *out = &trace->text;
    const int64_t process = trace->nprocesses + device + 1;
    as_text_puts(out, trace->nevents++ > 0 ? ",\n{" : "\n{");
    as_emit_string(out, "ph", phase);
    as_emit_string(out, "name", name);
    as_emit_int(out, "pid", process);
    if (track != MEMORY) /* Perfetto wants threads' numbers unique across processes */
        as_emit_int(out, "tid", process * TRACKS + track);
    return out;
}

static bool end(struct as_chrome_trace *trace, struct as_error *err)
{
    as_text_puts(&trace->text, "}}");
    return trace->text.length < AS_MIB || flush(trace, err);
}

static struct as_text *begin_slice(struct as_chrome_trace *trace, const char *category,
                                   const char *name, int32_t device, enum track track,
                                   int64_t start_us, int64_t us)
{
    struct as_text *out = begin(trace, "X", name, device, track);
    as_emit_string(out, "cat", category);
    as_emit_int(out, "ts", start_us);
    as_emit_int(out, "dur", us);
    as_emit_open(out, "args", '{');
    return out;
}

static bool add_name(struct as_chrome_trace *trace, int32_t device, enum track track,
                     const char *name, struct as_error *err)
{
    struct as_text *out =
        begin(trace, "M", track == MEMORY ? "process_name" : "thread_name", device, track);
    as_emit_open(out, "args", '{');
    as_emit_string(out, "name", name);
    return end(trace, err);
}

static bool add_device(struct as_chrome_trace *trace, const char *title,
                       const struct as_simulation *sim, int32_t device, struct as_error *err)
{
    struct as_text name = {0};
    as_text_printf(&name, "%s, simulated (%s): device %d", title,
                   as_simulator_names[sim->simulator], device);
    const bool ok = as_text_ok(&name, err) && add_name(trace, device, MEMORY, name.data, err) &&
                    add_name(trace, device, COMPUTE, "compute", err) &&
                    add_name(trace, device, CHANNEL, "channel", err);
    as_text_free(&name);
    return ok;
}

static bool add_op(struct as_chrome_trace *trace, const struct as_simulation *sim, int32_t v,
                   int32_t device, struct as_error *err)
{
    const struct as_op *op = &sim->graph->ops[v];
    struct as_text *out =
        begin_slice(trace, op->is_backward ? "backward" : "forward", op->name, device, COMPUTE,
                    sim->start_us[v], sim->end_us[v] - sim->start_us[v]);
    if (op->module)
        as_emit_string(out, "module", op->module);
    if (sim->graph->labels[v])
        as_emit_string(out, "group", sim->graph->labels[v]);
    as_emit_int(out, "output_bytes", op->held);
    if (op->temp)
        as_emit_int(out, "temp_bytes", op->temp);
    if (op->persistent)
        as_emit_int(out, "persistent_bytes", op->persistent);
    return end(trace, err);
}

/* The two ends of a transfer differ in time when the receiver was busy. */
static bool add_transfer(struct as_chrome_trace *trace, const struct as_simulation *sim,
                         const struct as_shipment *t, bool is_sender, struct as_error *err)
{
    const struct as_output *output = &sim->graph->outputs[t->output];
    const struct as_op *producer = &sim->graph->ops[output->op];
    struct as_text *out = begin_slice(
        trace, is_sender ? "send" : "receive", producer->name, is_sender ? t->from : t->to, CHANNEL,
        is_sender ? t->sent_us : t->arrival_us - t->time_us, t->time_us);
    as_emit_int(out, "from", t->from);
    as_emit_int(out, "to", t->to);
    as_emit_int(out, "bytes", output->bytes);
    if (!output->is_signal)
        as_emit_int(out, "output", t->output - producer->first_output);
    return end(trace, err);
}

static bool add_level(struct as_chrome_trace *trace, const char *name, struct as_level level,
                      struct as_error *err)
{
    struct as_text *out = begin(trace, "C", name, level.device, MEMORY);
    as_emit_int(out, "ts", level.time_us);
    as_emit_open(out, "args", '{');
    as_emit_int(out, "bytes", level.bytes);
    return end(trace, err);
}

/* Of a device's levels at one instant, only the last is written. */
static bool add_memory(struct as_chrome_trace *trace, const struct as_simulation *sim,
                       struct as_error *err)
{
    const struct as_devices *devices = sim->devices;
    struct as_level *last;
    bool ok = AS_NEW(last, devices->count, err);
    for (const struct as_level *l = sim->levels; ok && l < sim->levels + sim->nlevels; l++) {
        if (l->time_us > last[l->device].time_us)
            ok = add_level(trace, "memory", last[l->device], err);
        last[l->device] = *l;
    }
    for (int32_t d = 0; ok && d < devices->count; d++)
        ok = add_level(trace, "memory", last[d], err) &&
             (!devices->limits ||
              add_level(trace, "limit", (struct as_level){d, 0, devices->limits[d]}, err));
    free(last);
    return ok;
}

bool as_chrome_trace_add(struct as_chrome_trace *trace, const char *title,
                         const struct as_simulation *sim, const int32_t *device_of,
                         struct as_error *err)
{
    bool ok = true;
    for (int32_t d = 0; ok && d < sim->devices->count; d++)
        ok = add_device(trace, title, sim, d, err);
    for (int32_t i = 0; ok && i < sim->graph->nops; i++)
        ok = add_op(trace, sim, sim->sequence[i], device_of[sim->sequence[i]], err);
    for (int32_t i = 0; ok && i < sim->ntransfers; i++)
        ok = add_transfer(trace, sim, &sim->transfers[i], true, err) &&
             add_transfer(trace, sim, &sim->transfers[i], false, err);
    ok = ok && add_memory(trace, sim, err);
    trace->nprocesses += sim->devices->count;
    return ok;
}

bool as_chrome_trace_commit(struct as_chrome_trace *trace, struct as_error *err)
{
    if (trace->nprocesses == 0)
        return as_fail(err, AS_BAD_INPUT, "%s is not written, since no placement was simulated",
                       trace->file.path);
    as_text_puts(&trace->text, "\n]}\n");
    return flush(trace, err) && as_file_commit(&trace->file, err);
}

void as_chrome_trace_discard(struct as_chrome_trace *trace)
{
    as_file_discard(&trace->file);
    as_text_free(&trace->text);
}
