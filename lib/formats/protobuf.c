#include "formats/protobuf.h"

#include <string.h>

enum wire_type { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };

void as_proto_fixed(struct as_text *out, uint64_t value, int bytes)
{
    for (int i = 0; i < bytes; i++)
        as_text_putc(out, (char)(value >> 8 * i));
}

static void put_varint(struct as_text *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        as_text_putc(out, (char)(value | 0x80));
    as_text_putc(out, (char)value);
}

static void put_key(struct as_text *out, int field, enum wire_type type)
{
    put_varint(out, (uint64_t)field << 3 | type);
}

void as_proto_int(struct as_text *out, int field, int64_t value)
{
    put_key(out, field, VARINT);
    put_varint(out, (uint64_t)value);
}

void as_proto_float(struct as_text *out, int field, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_key(out, field, FIXED32);
    as_proto_fixed(out, bits, sizeof bits);
}

void as_proto_double(struct as_text *out, int field, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_key(out, field, FIXED64);
    as_proto_fixed(out, bits, sizeof bits);
}

void as_proto_message(struct as_text *out, int field, struct as_text *message)
{
    put_key(out, field, DELIMITED);
    put_varint(out, message->length);
    as_text_add(out, as_text_string(message), message->length);
    out->failed |= message->failed;
    as_text_free(message);
}

void as_proto_string(struct as_text *out, int field, const char *string, size_t length)
{
    struct as_text valid = {0};
    for (size_t at = 0, size; at < length; at += AS_MAX(size, 1)) {
        size = as_utf8_char(string + at, length - at);
        if (size > 0)
            as_text_add(&valid, string + at, size);
        else
            as_text_puts(&valid, "\ufffd");
    }
    as_proto_message(out, field, &valid);
}

static bool take_varint(struct as_proto_value *rest, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && rest->length > 0; shift += 7) {
        const uint64_t byte = (unsigned char)*rest->bytes++;
        rest->length--;
        *value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

struct as_proto_value as_proto_get(struct as_proto_value message, int field)
{
    for (uint64_t key; take_varint(&message, &key);) {
        const uint64_t type = key & 7;
        uint64_t number = 0, length = type == FIXED64 ? 8 : type == FIXED32 ? 4 : 0;
        if ((type == VARINT && !take_varint(&message, &number)) ||
            (type == DELIMITED && !take_varint(&message, &length)) || length > message.length)
            break;
        if (key >> 3 == (uint64_t)field)
            return (struct as_proto_value){number, message.bytes, length};
        message.bytes += length;
        message.length -= length;
    }
    return (struct as_proto_value){0};
}
