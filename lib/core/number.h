/* Numbers to and from text. Parsers take the whole string or nothing; their messages start with
 * `what`, the user's name for the value. The locale is never consulted. */
#ifndef AS_CORE_NUMBER_H
#define AS_CORE_NUMBER_H

#include "core/error.h"

/* The largest integer that JSON's readers all hold exactly. */
#define AS_MAX_EXACT (((int64_t)1 << 53) - 1)

bool as_is_number(const char *text);
bool as_parse_real(const char *text, const char *what, double min, double max, double *out,
                   struct as_error *err);
/* Takes 1e6 and 12.0 as well. The bounds lie within AS_MAX_EXACT of zero. */
bool as_parse_int(const char *text, const char *what, int64_t min, int64_t max, int64_t *out,
                  struct as_error *err);
/* A positive size: GiB when bare (7, 0.5), else with a unit (400MB, 80GiB, 123B). */
bool as_parse_bytes(const char *text, const char *what, int64_t *out, struct as_error *err);

/* The parsers' checks, for a value that is a number already. */
bool as_check_real(double value, const char *what, double min, double max, double *out,
                   struct as_error *err);
bool as_check_int(double value, const char *what, int64_t min, int64_t max, int64_t *out,
                  struct as_error *err);

/* Returned by value, so that as_bytes(n).text can stand in an argument list. */
struct as_numstr {
    char text[32];
};
struct as_numstr as_bytes(double bytes); /* 1.25 GiB */
struct as_numstr as_real(double value);  /* few digits, yet it reads back as the same double */
struct as_numstr as_hex(uint64_t value); /* all 16 digits */

#endif
