/* Writes the wire format of protocol buffers, without a schema. A message is a buffer of
 * consecutive fields, and a nested message is a length-delimited field. */
#ifndef AS_FORMATS_PROTOBUF_H
#define AS_FORMATS_PROTOBUF_H

#include "core/strbuf.h"

/* Appends the low `bytes` bytes of a number, little-endian and without a field key. */
void as_proto_fixed(struct as_strbuf *out, uint64_t value, int bytes);

void as_proto_int(struct as_strbuf *out, int field, int64_t value);
void as_proto_float(struct as_strbuf *out, int field, float value);
void as_proto_double(struct as_strbuf *out, int field, double value);
/* Invalid UTF-8 becomes U+FFFD, because readers would otherwise reject the whole message. */
void as_proto_string(struct as_strbuf *out, int field, const char *string, size_t length);
/* Appends a nested message, and empties `message`. */
void as_proto_message(struct as_strbuf *out, int field, struct as_strbuf *message);

#endif
