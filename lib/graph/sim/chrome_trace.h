/* Simulated steps in the Trace Event Format, which Perfetto and chrome://tracing open. Each device
 * of each step is a process, with a track for its compute unit, one for its channel, and a counter
 * of its memory. The file appears whole or not at all:
 *
 *     bool ok = as_chrome_trace_create(&trace, path, err) &&
 *               as_chrome_trace_add(&trace, "gnmt, m_sct", &sim, device_of, err) &&
 *               as_chrome_trace_commit(&trace, err);
 *     as_chrome_trace_discard(&trace);
 */
#ifndef AS_GRAPH_SIM_CHROME_TRACE_H
#define AS_GRAPH_SIM_CHROME_TRACE_H

#include "core/file.h"
#include "graph/sim/simulation.h"

struct as_chrome_trace {
    struct as_file file;
    struct as_text text; /* that is not written yet */
    int64_t nevents, nprocesses;
};

bool as_chrome_trace_create(struct as_chrome_trace *trace, const char *path, struct as_error *err);

/* Adds the simulation's last run, which must have been of `device_of` and have kept its levels. */
bool as_chrome_trace_add(struct as_chrome_trace *trace, const char *title,
                         const struct as_simulation *sim, const int32_t *device_of,
                         struct as_error *err);

/* Fails, and leaves the old file, if nothing was added. */
bool as_chrome_trace_commit(struct as_chrome_trace *trace, struct as_error *err);

/* Always safe: on a zeroed trace, after a failure and after a commit. */
void as_chrome_trace_discard(struct as_chrome_trace *trace);

#endif
