/* The wire format of protocol buffers, without a schema. A message is its fields one after another
 * in a text, and one message inside another is a field of bytes. */
#ifndef AS_FORMATS_PROTOBUF_H
#define AS_FORMATS_PROTOBUF_H

#include "core/text.h"

/* The low `bytes` bytes of a number, lowest first, and no field. */
void as_proto_fixed(struct as_text *out, uint64_t value, int bytes);

void as_proto_int(struct as_text *out, int field, int64_t value);
void as_proto_float(struct as_text *out, int field, float value);
void as_proto_double(struct as_text *out, int field, double value);
/* Bytes that are not UTF-8 become U+FFFD, or readers would refuse the whole message. */
void as_proto_string(struct as_text *out, int field, const char *string, size_t length);
/* Leaves `message` empty. */
void as_proto_message(struct as_text *out, int field, struct as_text *message);

#endif
