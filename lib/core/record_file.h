/* A file of records that neither a failed write nor a second writer can corrupt.
 *
 *     struct as_record_file out;
 *     bool ok = as_record_file_open(&out, path, mode, err) &&
 *               as_record_write(&record, out.stream, err) && as_record_file_commit(&out, err);
 *     as_record_file_close(&out);
 *
 * A path that cannot be replaced, such as a device, a pipe or /dev/stdout, is written as a log. */
#ifndef AS_CORE_RECORD_FILE_H
#define AS_CORE_RECORD_FILE_H

#include "core/file.h"

/* A log can be read while it grows. It has one writer, and a partly written record is removed. */
enum as_record_file_mode {
    AS_WRITE_ATOMIC, /* appears at the commit, as in core/file.h */
    AS_WRITE_LOG,    /* the old content is dropped at the first record or the commit */
    AS_APPEND_LOG,   /* the old content is kept */
};

/* Must not be moved while it is open, since the stream points to it. */
struct as_record_file {
    FILE *stream;
    struct as_file file;
    bool is_atomic, is_regular, must_truncate;
};

bool as_record_file_open(struct as_record_file *out, const char *path,
                         enum as_record_file_mode mode, struct as_error *err);
bool as_record_file_commit(struct as_record_file *out, struct as_error *err);

/* Always safe: on a zeroed struct, after a failure and after a commit. */
void as_record_file_close(struct as_record_file *out);

#endif
