#include "core/strbuf.h"

#include "core/alloc.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(struct as_strbuf *text, size_t extra)
{
    if (text->data && extra < text->capacity - text->length)
        return true;
    struct as_error ignored;
    char *data = as_grow(text->data, &text->capacity, text->length + extra + 1, 1, &ignored);
    if (!data) {
        text->failed = true;
        return false;
    }
    text->data = data;
    return true;
}

void as_strbuf_add(struct as_strbuf *text, const char *bytes, size_t length)
{
    if (!reserve(text, length))
        return;
    memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void as_strbuf_puts(struct as_strbuf *text, const char *string)
{
    as_strbuf_add(text, string, strlen(string));
}

void as_strbuf_putc(struct as_strbuf *text, char c)
{
    as_strbuf_add(text, &c, 1);
}

void as_strbuf_printf(struct as_strbuf *text, const char *format, ...)
{
    for (size_t length = 63; reserve(text, length);) {
        size_t room = text->capacity - text->length;
        va_list args;
        va_start(args, format);
        length = (size_t)vsnprintf(text->data + text->length, room, format, args);
        va_end(args);
        if (length < room) {
            text->length += length;
            return;
        }
        text->data[text->length] = '\0';
    }
}

void as_strbuf_truncate(struct as_strbuf *text, size_t length)
{
    if (length < text->length) {
        text->length = length;
        text->data[length] = '\0';
    }
}

void as_strbuf_free(struct as_strbuf *text)
{
    free(text->data);
    *text = (struct as_strbuf){0};
}

const char *as_strbuf_cstr(const struct as_strbuf *text)
{
    return text->data ? text->data : "";
}

bool as_strbuf_ok(const struct as_strbuf *text, struct as_error *err)
{
    return !text->failed || as_fail(err, AS_TOO_LARGE, "out of memory while building text");
}

bool as_strbuf_write(const struct as_strbuf *text, FILE *out, struct as_error *err)
{
    if (!as_strbuf_ok(text, err))
        return false;
    if (fwrite(as_strbuf_cstr(text), 1, text->length, out) != text->length || fflush(out) != 0)
        return as_fail_errno(err, "cannot write the output");
    return true;
}

size_t as_utf8_char(const char *bytes, size_t length)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *s = (const unsigned char *)bytes;
    if (s[0] < 0x80)
        return 1;
    size_t size = s[0] >= 0xf0 ? 4 : s[0] >= 0xe0 ? 3 : 2;
    if (s[0] < 0xc0 || s[0] > 0xf4 || size > length)
        return 0;
    uint32_t point = s[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((s[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (s[i] & 0x3fU);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < least[size] || point > 0x10ffff || surrogate ? 0 : size;
}

bool as_utf8_valid(const char *string)
{
    for (size_t left = strlen(string), size; left > 0; left -= size, string += size)
        if ((size = as_utf8_char(string, left)) == 0)
            return false;
    return true;
}

size_t as_utf8_printable(const char *string)
{
    const unsigned char *s = (const unsigned char *)string;
    const bool is_control = s[0] < ' ' || s[0] == 0x7f || (s[0] == 0xc2 && s[1] < 0xa0);
    return is_control ? 0 : as_utf8_char(string, strnlen(string, 4));
}
