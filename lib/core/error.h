/* Errors as values. Library code neither prints nor exits: a call that fails returns false or NULL
 * and fills *err. Each caller that knows more about the location prefixes it:
 *
 *     return as_fail(err, AS_BAD_INPUT, "rows is %d; it cannot be negative", rows);
 *     ...
 *     return as_fail_at(err, "%s:%d", path, line);
 */
#ifndef AS_CORE_ERROR_H
#define AS_CORE_ERROR_H

#include "core/core.h"

enum as_code {
    AS_USAGE,     /* the command line is wrong */
    AS_BAD_JSON,  /* text that is not JSON */
    AS_BAD_INPUT, /* a field or file that cannot be used */
    AS_BAD_PLAN,  /* a plan that does not cover its tables, or exceeds a memory limit */
    AS_BAD_ID,    /* an id outside its table */
    AS_NO_FIT,    /* no plan was found within the memory limit */
    AS_TOO_LARGE, /* more than this machine, or one of our limits, can hold */
    AS_TOO_NEW,   /* written in a later format */
    AS_DEVICE,    /* a backend is missing or failed */
    AS_IO,
    AS_CLOSED, /* the reader of our output closed the pipe */
};

struct as_error {
    enum as_code code;
    char message[1024];
};

/* The code's name in a record's error.code. */
const char *as_code_name(enum as_code code);

void as_error_set(struct as_error *err, enum as_code code, const char *format, ...) AS_PRINTF(3);
/* Sets the message, followed by a colon and strerror(errno). */
void as_error_set_errno(struct as_error *err, const char *format, ...) AS_PRINTF(2);
/* Puts "place: " before the message that *err already holds. */
void as_error_prefix(struct as_error *err, const char *format, ...) AS_PRINTF(2);

/* The three functions above, as expressions that evaluate to false. */
#define as_fail(...) (as_error_set(__VA_ARGS__), false)
#define as_fail_errno(...) (as_error_set_errno(__VA_ARGS__), false)
#define as_fail_at(...) (as_error_prefix(__VA_ARGS__), false)

/* Turns the failure into a usage error (exit status 2), and returns false. */
static inline bool as_mark_usage_error(struct as_error *err)
{
    err->code = AS_USAGE;
    return false;
}

/* What an iterator returns. */
enum as_next { AS_NEXT_FAILED = -1, AS_NEXT_END, AS_NEXT_ITEM };

#endif
