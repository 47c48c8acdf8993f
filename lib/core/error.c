/* Formats error messages. */
#include "core/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *as_code_name(enum as_code code)
{
    static const char *const names[] = {
        [AS_USAGE] = "usage",         [AS_BAD_JSON] = "bad_json",
        [AS_BAD_INPUT] = "bad_input", [AS_BAD_PLAN] = "bad_plan",
        [AS_BAD_ID] = "bad_id",       [AS_NO_FIT] = "no_fit",
        [AS_TOO_LARGE] = "too_large", [AS_TOO_NEW] = "too_new",
        [AS_DEVICE] = "device",       [AS_IO] = "io",
        [AS_CLOSED] = "closed",
    };
    return names[code];
}

/* `cause` may be the old message, so the new one is built in a separate buffer. */
__attribute__((format(printf, 3, 0))) static void
format_message(struct as_error *err, const char *cause, const char *format, va_list args)
{
    char message[sizeof err->message];
    int length = vsnprintf(message, sizeof message, format, args);
    if (cause && length >= 0 && (size_t)length + 3 < sizeof message) {
        size_t space = sizeof message - (size_t)length;
        snprintf(message + length, space, ": %.*s", (int)space - 3, cause);
    }
    snprintf(err->message, sizeof err->message, "%s", message);
}

void as_error_set(struct as_error *err, enum as_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    err->code = code;
    format_message(err, NULL, format, args);
    va_end(args);
}

void as_error_set_errno(struct as_error *err, const char *format, ...)
{
    int cause = errno;
    va_list args;
    va_start(args, format);
    err->code = cause == EPIPE ? AS_CLOSED : cause == ENOMEM ? AS_TOO_LARGE : AS_IO;
    format_message(err, strerror(cause), format, args);
    va_end(args);
}

void as_error_prefix(struct as_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    format_message(err, err->message, format, args);
    va_end(args);
}
