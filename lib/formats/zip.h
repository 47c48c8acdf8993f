/* What the readers of zip archives share. libarchive does the reading. */
#ifndef AS_FORMATS_ZIP_H
#define AS_FORMATS_ZIP_H

#include "core/error.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

static inline bool as_zip_recognise(const char *start, size_t length)
{
    return length >= 4 && memcmp(start, "PK\3\4", 4) == 0;
}

/* Sets the error from libarchive's, and returns false. */
static inline bool as_zip_fail(struct archive *zip, struct as_error *err)
{
    const char *cause = archive_error_string(zip);
    return as_fail(err, AS_BAD_INPUT, "the zip archive is damaged or cut short (%.*s)",
                   cause ? (int)strcspn(cause, "\n") : 10, cause ? cause : "unreadable");
}

#endif
