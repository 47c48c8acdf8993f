/* Checks that text is valid UTF-8, and safe to print. */
#ifndef AS_CORE_UTF8_H
#define AS_CORE_UTF8_H

#include "core/core.h"

/* The length of the valid UTF-8 character that starts `bytes`, or 0 if none does. */
size_t as_utf8_char(const char *bytes, size_t length);
bool as_utf8_valid(const char *string);

/* The length of a string's first character, or 0 if it is unsafe to print: a control character,
 * which a terminal would obey, or a stray byte, as where a long name was truncated. */
size_t as_utf8_printable(const char *string);

#endif
