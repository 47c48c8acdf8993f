/* Formats trace events as JSON, one per line. */
#include "formats/chrome_trace.h"

#include "core/json_writer.h"

#include <math.h>

bool as_chrome_trace_create(struct as_chrome_trace *trace, const char *path, struct as_error *err)
{
    *trace = (struct as_chrome_trace){0};
    as_strbuf_puts(&trace->text, "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[");
    return as_file_create(&trace->file, path, err);
}

/* Every event ends with its "args", which stay open until the next event or the commit. */
static struct as_strbuf *begin_event(struct as_chrome_trace *trace, const char *phase,
                                     const char *name, int64_t process)
{
    struct as_strbuf *out = &trace->text;
    as_strbuf_puts(out, trace->nevents++ > 0 ? "}},\n{" : "\n{");
    as_json_put_string(out, "ph", phase);
    as_json_put_string(out, "name", name);
    as_json_put_int(out, "pid", process);
    return out;
}

static struct as_strbuf *begin_args(struct as_strbuf *out)
{
    as_json_begin(out, "args", '{');
    return out;
}

/* Rounds to the nanosecond, which is all that the viewers keep. */
static void put_time(struct as_strbuf *out, const char *key, double us)
{
    as_json_put_real(out, key, floor(us) == us ? us : round(us * 1e3) / 1e3);
}

void as_chrome_trace_name_process(struct as_chrome_trace *trace, int64_t process, const char *name)
{
    as_json_put_string(begin_args(begin_event(trace, "M", "process_name", process)), "name", name);
}

void as_chrome_trace_name_thread(struct as_chrome_trace *trace, int64_t process, int64_t thread,
                                 const char *name)
{
    struct as_strbuf *out = begin_event(trace, "M", "thread_name", process);
    as_json_put_int(out, "tid", thread);
    as_json_put_string(begin_args(out), "name", name);
}

struct as_strbuf *as_chrome_trace_slice(struct as_chrome_trace *trace, struct as_chrome_event event)
{
    struct as_strbuf *out = begin_event(trace, "X", event.name, event.process);
    as_json_put_int(out, "tid", event.thread);
    if (event.category)
        as_json_put_string(out, "cat", event.category);
    put_time(out, "ts", event.time_us);
    put_time(out, "dur", event.duration_us);
    return begin_args(out);
}

struct as_strbuf *as_chrome_trace_counter(struct as_chrome_trace *trace,
                                          struct as_chrome_event event)
{
    struct as_strbuf *out = begin_event(trace, "C", event.name, event.process);
    put_time(out, "ts", event.time_us);
    return begin_args(out);
}

static bool write_events(struct as_chrome_trace *trace, struct as_error *err)
{
    const bool ok = as_file_write_text(&trace->file, &trace->text, err);
    as_strbuf_truncate(&trace->text, 0);
    return ok;
}

bool as_chrome_trace_flush_if_full(struct as_chrome_trace *trace, struct as_error *err)
{
    return trace->text.length < 64 * AS_KIB || write_events(trace, err);
}

bool as_chrome_trace_commit(struct as_chrome_trace *trace, struct as_error *err)
{
    as_strbuf_puts(&trace->text, trace->nevents > 0 ? "}}\n]}\n" : "\n]}\n");
    return write_events(trace, err) && as_file_commit(&trace->file, err);
}

void as_chrome_trace_discard(struct as_chrome_trace *trace)
{
    as_file_discard(&trace->file);
    as_strbuf_free(&trace->text);
}
