/* A writer of the Trace Event Format, which Perfetto and chrome://tracing open. The file is
 * written atomically:
 *
 *     bool ok = as_chrome_trace_create(&trace, path, err);
 *     as_chrome_trace_name_process(&trace, 1, "rank 0");
 *     as_json_put_int(as_chrome_trace_slice(&trace, event), "bytes", 4096);
 *     ok = ok && as_chrome_trace_commit(&trace, err);
 *     as_chrome_trace_discard(&trace);
 */
#ifndef AS_FORMATS_CHROME_TRACE_H
#define AS_FORMATS_CHROME_TRACE_H

#include "core/file.h"

struct as_chrome_trace {
    struct as_file file;
    struct as_strbuf text; /* events that are not written yet */
    int64_t nevents;
};

struct as_chrome_event {
    const char *name;
    int64_t process;
    double time_us;

    /* Only for slices */
    const char *category; /* or NULL */
    int64_t thread;
    double duration_us;
};

bool as_chrome_trace_create(struct as_chrome_trace *trace, const char *path, struct as_error *err);

void as_chrome_trace_name_process(struct as_chrome_trace *trace, int64_t process, const char *name);
void as_chrome_trace_name_thread(struct as_chrome_trace *trace, int64_t process, int64_t thread,
                                 const char *name);

/* Both return the buffer to which the caller appends the members of the event's "args", valid until
 * the next call. A slice is a span of one thread's time. A counter's members are its values from
 * that time on. */
struct as_strbuf *as_chrome_trace_slice(struct as_chrome_trace *trace,
                                        struct as_chrome_event event);
struct as_strbuf *as_chrome_trace_counter(struct as_chrome_trace *trace,
                                          struct as_chrome_event event);

/* Events are buffered, so that the caller chooses when to touch the disk. This writes them once
 * they take 64 KiB. */
bool as_chrome_trace_flush_if_full(struct as_chrome_trace *trace, struct as_error *err);

bool as_chrome_trace_commit(struct as_chrome_trace *trace, struct as_error *err);
/* Always safe: on a zeroed trace, after a failure and after a commit. */
void as_chrome_trace_discard(struct as_chrome_trace *trace);

#endif
