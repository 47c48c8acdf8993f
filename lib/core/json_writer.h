/* Writing compact JSON into a text. `key` names an object's member, and is NULL for an array's
 * item or a value that stands alone. Commas look after themselves. */
#ifndef AS_CORE_JSON_WRITER_H
#define AS_CORE_JSON_WRITER_H

#include "core/strbuf.h"

/* `bracket` is { or [, and } or ]. */
void as_json_begin(struct as_strbuf *out, const char *key, char bracket);
void as_json_end(struct as_strbuf *out, char bracket);

void as_json_put_int(struct as_strbuf *out, const char *key, int64_t value);
void as_json_put_bool(struct as_strbuf *out, const char *key, bool value);
/* Reads back as the same double. Not a finite number: null. */
void as_json_put_real(struct as_strbuf *out, const char *key, double value);
/* Bytes that are not UTF-8 become U+FFFD. */
void as_json_put_string(struct as_strbuf *out, const char *key, const char *value);
/* As a string of 16 hex digits, since JSON numbers do not hold 64 bits. */
void as_json_put_hash(struct as_strbuf *out, const char *key, uint64_t value);
/* Text that is JSON already. */
void as_json_put_raw(struct as_strbuf *out, const char *key, const char *json, size_t length);

void as_json_put_ints(struct as_strbuf *out, const char *key, const int64_t *values, size_t count);
void as_json_put_reals(struct as_strbuf *out, const char *key, const double *values, size_t count);

/* Ends the line between two members or items, for files that people will read. */
void as_json_put_newline(struct as_strbuf *out);

#endif
