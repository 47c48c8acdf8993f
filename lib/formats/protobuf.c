/* Encodes protocol buffer fields. */
#include "formats/protobuf.h"

#include "core/utf8.h"

#include <string.h>

enum wire_type { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };

void as_proto_fixed(struct as_strbuf *out, uint64_t value, int bytes)
{
    for (int i = 0; i < bytes; i++)
        as_strbuf_putc(out, (char)(value >> 8 * i));
}

static void put_varint(struct as_strbuf *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        as_strbuf_putc(out, (char)(value | 0x80));
    as_strbuf_putc(out, (char)value);
}

static void put_key(struct as_strbuf *out, int field, enum wire_type type)
{
    put_varint(out, (uint64_t)field << 3 | type);
}

void as_proto_int(struct as_strbuf *out, int field, int64_t value)
{
    put_key(out, field, VARINT);
    put_varint(out, (uint64_t)value);
}

void as_proto_float(struct as_strbuf *out, int field, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_key(out, field, FIXED32);
    as_proto_fixed(out, bits, sizeof bits);
}

void as_proto_double(struct as_strbuf *out, int field, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_key(out, field, FIXED64);
    as_proto_fixed(out, bits, sizeof bits);
}

void as_proto_message(struct as_strbuf *out, int field, struct as_strbuf *message)
{
    put_key(out, field, DELIMITED);
    put_varint(out, message->length);
    as_strbuf_add(out, as_strbuf_cstr(message), message->length);
    out->failed |= message->failed;
    as_strbuf_free(message);
}

void as_proto_string(struct as_strbuf *out, int field, const char *string, size_t length)
{
    struct as_strbuf valid = {0};
    for (size_t at = 0, size; at < length; at += AS_MAX(size, 1)) {
        size = as_utf8_char(string + at, length - at);
        if (size > 0)
            as_strbuf_add(&valid, string + at, size);
        else
            as_strbuf_puts(&valid, "\ufffd");
    }
    as_proto_message(out, field, &valid);
}
