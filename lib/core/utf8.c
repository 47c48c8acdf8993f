/* Decodes and validates UTF-8. */
#include "core/utf8.h"

#include <string.h>

size_t as_utf8_char(const char *bytes, size_t length)
{
    static const uint32_t min_point[] = {0, 0, 0x80, 0x800, 0x10000};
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
    return point < min_point[size] || point > 0x10ffff || surrogate ? 0 : size;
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
