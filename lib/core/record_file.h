/* A file of records that neither a failed write nor a second writer can corrupt.
 *
 *     struct as_record_file out;
 *     bool ok = as_record_file_open(&out, path, mode, err) &&
 *               as_record_write(&record, out.stream, err) && as_record_file_commit(&out, err);
 *     as_record_file_close(&out);
 *
 * A path that cannot be replaced, such as a device, a pipe or /dev/stdout, is appended to.
 *
 * Results are records that are costly to make again. They grow in PATH.partial, which survives a
 * failure or a kill, and which the commit renames. If PATH has results, the commit fails unless the
 * new file has some too, and no error but plans that do not fit. If PATH has more results than the
 * new file, or something else, it is kept as PATH.previous. Neither name is ever reused. */
#ifndef AS_CORE_RECORD_FILE_H
#define AS_CORE_RECORD_FILE_H

#include "core/file.h"
#include "core/observer.h"

/* A log can be read while it grows. It has one writer, and a partly written record is removed. */
enum as_record_file_mode {
    AS_WRITE_ATOMIC,  /* appears at the commit, as in core/file.h */
    AS_WRITE_RESULTS, /* see above */
    AS_WRITE_LOG,     /* the old content is dropped at the first record or the commit */
    AS_APPEND_LOG,    /* the old content is kept */
};

/* Must not be moved while it is open, since the stream points to it. */
struct as_record_file {
    FILE *stream;
    struct as_file file;
    const struct as_observer *observer; /* hears of files that are kept; set it after opening */
    bool is_atomic, is_regular, must_truncate, holds_results, is_partial;
};

bool as_record_file_open(struct as_record_file *out, const char *path,
                         enum as_record_file_mode mode, struct as_error *err);
bool as_record_file_commit(struct as_record_file *out, struct as_error *err);

/* Always safe: on a zeroed struct, after a failure and after a commit. */
void as_record_file_close(struct as_record_file *out);

#endif
