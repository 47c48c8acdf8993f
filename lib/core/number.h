/* Parses and formats numbers. A parser must consume the whole string, and its messages start with
 * `what`, the user's name for the value. The locale is never consulted. */
#ifndef AS_CORE_NUMBER_H
#define AS_CORE_NUMBER_H

#include "core/error.h"

/* The largest integer that every JSON reader represents exactly. */
#define AS_MAX_EXACT (((int64_t)1 << 53) - 1)

bool as_is_number(const char *text);
bool as_parse_real(const char *text, const char *what, double min, double max, double *out,
                   struct as_error *err);
/* Also accepts 1e6 and 12.0. The bounds must lie within AS_MAX_EXACT of zero. */
bool as_parse_int(const char *text, const char *what, int64_t min, int64_t max, int64_t *out,
                  struct as_error *err);
/* A positive size: GiB when bare (7, 0.5), else with a unit (400MB, 80GiB, 123B). */
bool as_parse_bytes(const char *text, const char *what, int64_t *out, struct as_error *err);

/* The parsers' range checks, for a value that is already a number. */
bool as_check_real(double value, const char *what, double min, double max, double *out,
                   struct as_error *err);
bool as_check_int(double value, const char *what, int64_t min, int64_t max, int64_t *out,
                  struct as_error *err);

/* Returned by value, so that as_bytes(n).text can be used as an argument. */
struct as_numstr {
    char text[32];
};
struct as_numstr as_bytes(double bytes); /* 1.25 GiB */
struct as_numstr as_real(double value);  /* short, but reads back as the same double */
struct as_numstr as_hex(uint64_t value); /* all 16 digits */

#endif
