/* A stream of records into a named file, which neither a fault nor a second writer can garble.
 *
 *     struct as_outlet outlet;
 *     bool ok = as_outlet_open(&outlet, path, mode, err) &&
 *               as_record_write(&record, outlet.stream, err) && as_outlet_commit(&outlet, err);
 *     as_outlet_close(&outlet);
 *
 * What cannot be replaced, such as a device, a pipe or /dev/stdout, is written as a log. */
#ifndef AS_CORE_OUTLET_H
#define AS_CORE_OUTLET_H

#include "core/file.h"

/* A log can be read while it grows. It has one writer, and loses a record that did not fit. */
enum as_outlet_mode {
    AS_OUTLET_WHOLE,       /* appears at the commit, as in core/file.h */
    AS_OUTLET_LOG,         /* the old content stays until the first record, or the commit */
    AS_OUTLET_RESUMED_LOG, /* the old content stays */
};

/* It must not move while it is open. */
struct as_outlet {
    FILE *stream;
    struct as_file file;
    bool is_aside, is_regular, is_stale;
};

bool as_outlet_open(struct as_outlet *outlet, const char *path, enum as_outlet_mode mode,
                    struct as_error *err);
bool as_outlet_commit(struct as_outlet *outlet, struct as_error *err);

/* Always safe: on a zeroed outlet, after a failure and after a commit. */
void as_outlet_close(struct as_outlet *outlet);

#endif
