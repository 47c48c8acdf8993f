/* Writes compact JSON into a string buffer, and inserts the commas. `key` names an object's member,
 * and is NULL for an array item or a top-level value. */
#ifndef AS_CORE_JSON_WRITER_H
#define AS_CORE_JSON_WRITER_H

#include "core/strbuf.h"

/* `bracket` is { or [ to begin, and } or ] to end. */
void as_json_begin(struct as_strbuf *out, const char *key, char bracket);
void as_json_end(struct as_strbuf *out, char bracket);

void as_json_put_int(struct as_strbuf *out, const char *key, int64_t value);
void as_json_put_bool(struct as_strbuf *out, const char *key, bool value);
/* Writes enough digits to read back the same double. NaN and infinity become null. */
void as_json_put_real(struct as_strbuf *out, const char *key, double value);
/* Bytes that are not UTF-8 become U+FFFD. */
void as_json_put_string(struct as_strbuf *out, const char *key, const char *value);
/* Writes a string of 16 hex digits, since JSON numbers cannot hold 64 bits. */
void as_json_put_hash(struct as_strbuf *out, const char *key, uint64_t value);
/* Writes text that is already JSON. */
void as_json_put_raw(struct as_strbuf *out, const char *key, const char *json, size_t length);

void as_json_put_ints(struct as_strbuf *out, const char *key, const int64_t *values, size_t count);
void as_json_put_reals(struct as_strbuf *out, const char *key, const double *values, size_t count);

/* Ends the line between two members or items, for files that people will read. */
void as_json_put_newline(struct as_strbuf *out);

#endif
