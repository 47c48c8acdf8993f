/* A chunk is a checksum of 4 bytes, a length of 2, a type of 1, and the bytes. The checksum covers
 * the last two. Zeros fill the end of a block that has no room for another head. */
#include "train/blocks.h"

#include "formats/protobuf.h"

#include <zlib.h>

enum { HEAD_BYTES = 7 };
enum chunk_type { FULL = 1, FIRST, MIDDLE, LAST };

static size_t padding_at(int64_t position)
{
    const size_t room = AS_BLOCK_BYTES - (size_t)position % AS_BLOCK_BYTES;
    return room < HEAD_BYTES ? room : 0;
}

static uint64_t checksum(unsigned char type, const char *bytes, size_t length)
{
    return crc32_z(crc32_z(0, &type, 1), (const unsigned char *)bytes, length);
}

void as_blocks_put(struct as_text *out, int64_t position, const struct as_text *record)
{
    const char *bytes = as_text_string(record);
    size_t left = record->length;
    out->failed |= record->failed;
    as_proto_fixed(out, 0, (int)padding_at(position + (int64_t)out->length));
    for (bool is_first = true; !out->failed && (is_first || left > 0); is_first = false) {
        const size_t used = ((size_t)position + out->length) % AS_BLOCK_BYTES;
        const size_t length = AS_MIN(left, AS_BLOCK_BYTES - HEAD_BYTES - used);
        left -= length;
        const unsigned char type = is_first ? (left ? FIRST : FULL) : (left ? MIDDLE : LAST);
        as_proto_fixed(out, checksum(type, bytes, length), 4);
        as_proto_fixed(out, length, 2);
        as_proto_fixed(out, type, 1);
        as_text_add(out, bytes, length);
        bytes += length;
    }
}

static uint64_t little_endian(const unsigned char *bytes, int count)
{
    uint64_t value = 0;
    while (count-- > 0)
        value = value << 8 | bytes[count];
    return value;
}

bool as_blocks_get(FILE *file, struct as_text *record)
{
    unsigned char head[HEAD_BYTES];
    char bytes[AS_BLOCK_BYTES];
    const size_t padding = padding_at(ftello(file));
    as_text_cut(record, 0);
    if (fread(bytes, 1, padding, file) != padding)
        return false;
    while (fread(head, sizeof head, 1, file) == 1) {
        const size_t length = little_endian(head + 4, 2);
        const unsigned char type = head[6];
        if (length > sizeof bytes || fread(bytes, 1, length, file) != length ||
            checksum(type, bytes, length) != little_endian(head, 4))
            break;
        as_text_add(record, bytes, length);
        if (type == FULL || type == LAST)
            return true;
    }
    return false;
}
