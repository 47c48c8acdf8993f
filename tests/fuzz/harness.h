/* What the fuzzers share. Each defines try_input, which asserts that whatever its parser accepts is
 * usable, and that every rejection comes with an error message. */
#ifndef AS_TESTS_FUZZ_HARNESS_H
#define AS_TESTS_FUZZ_HARNESS_H

#include "core/observer.h"
#include "core/strbuf.h"

#include <stdlib.h>
#include <string.h>

void try_input(const char *bytes, size_t length);

/* The error that every call fills. A failed INSIST prints it. */
extern struct as_error why;

_Noreturn void insist_failed(const char *file, int line, const char *condition);
#define INSIST(condition) ((condition) ? (void)0 : insist_failed(__FILE__, __LINE__, #condition))

/* Returns a call's result, and asserts that a failure has left a message in `why`. */
static inline bool accepted(bool result)
{
    INSIST(result || *why.message);
    *why.message = '\0';
    return result;
}

/* Formats every warning and failure, so that their arguments are checked, and shows none. */
extern const struct as_observer listener;

/* The path of a file in memory that holds these bytes, until the next call. */
const char *file_of(const char *bytes, size_t length);

/* A stream that appends to the text. Close it before the text is read. */
FILE *stream_into(struct as_strbuf *text);

bool same_text(const struct as_strbuf *a, const struct as_strbuf *b);

#endif
