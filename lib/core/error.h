/* Errors as values. Library code neither prints nor exits: a call that fails returns false or
 * NULL and fills *err. Each caller that knows more of the place puts it in front:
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
    AS_BAD_PLAN,  /* a plan that does not cover its tables, or breaks its cap */
    AS_BAD_ID,    /* an id outside its table */
    AS_NO_FIT,    /* no plan was found within the cap */
    AS_TOO_LARGE, /* more than this machine, or one of our limits, can hold */
    AS_TOO_NEW,   /* written in a later format */
    AS_DEVICE,    /* a backend is missing or failed */
    AS_IO,
    AS_CLOSED, /* whoever read our output has gone */
};

struct as_error {
    enum as_code code;
    char message[1024];
};

/* The code as records spell it. */
const char *as_code_name(enum as_code code);

void as_error_set(struct as_error *err, enum as_code code, const char *format, ...) AS_PRINTF(3);
/* The message, a colon, and what errno says. */
void as_error_set_errno(struct as_error *err, const char *format, ...) AS_PRINTF(2);
/* Puts "place: " before the message that *err already holds. */
void as_error_prefix(struct as_error *err, const char *format, ...) AS_PRINTF(2);

/* The same three as expressions whose value is false. */
#define as_fail(...) (as_error_set(__VA_ARGS__), false)
#define as_fail_errno(...) (as_error_set_errno(__VA_ARGS__), false)
#define as_fail_at(...) (as_error_prefix(__VA_ARGS__), false)

/* Marks a failure as the command line's fault, and is false. */
static inline bool as_mark_usage_error(struct as_error *err)
{
    err->code = AS_USAGE;
    return false;
}

/* What an iterator returns. */
enum as_next { AS_NEXT_FAILED = -1, AS_NEXT_END, AS_NEXT_ITEM };

#endif
