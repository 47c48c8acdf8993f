/* A stream of records into a named file, which neither a fault nor a second writer can garble.
 *
 *     struct as_record_file outlet;
 *     bool ok = as_record_file_open(&outlet, path, mode, err) &&
 *               as_record_write(&record, outlet.stream, err) && as_record_file_commit(&outlet, err);
 *     as_record_file_close(&outlet);
 *
 * What cannot be replaced, such as a device, a pipe or /dev/stdout, is written as a log. */
#ifndef AS_CORE_RECORD_FILE_H
#define AS_CORE_RECORD_FILE_H

#include "core/file.h"

/* A log can be read while it grows. It has one writer, and loses a record that did not fit. */
enum as_record_file_mode {
    AS_WRITE_ATOMIC,       /* appears at the commit, as in core/file.h */
    AS_WRITE_LOG,         /* the old content stays until the first record, or the commit */
    AS_APPEND_LOG, /* the old content stays */
};

/* It must not move while it is open. */
struct as_record_file {
    FILE *stream;
    struct as_file file;
    bool is_aside, is_regular, is_stale;
};

bool as_record_file_open(struct as_record_file *outlet, const char *path, enum as_record_file_mode mode,
                    struct as_error *err);
bool as_record_file_commit(struct as_record_file *outlet, struct as_error *err);

/* Always safe: on a zeroed outlet, after a failure and after a commit. */
void as_record_file_close(struct as_record_file *outlet);

#endif
