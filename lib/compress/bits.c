/* Copies whole bytes to and from bit streams. */
#include "compress/bits.h"

void as_put_bytes(struct as_bit_writer *w, const void *bytes, size_t length)
{
    as_put_padding(w);
    if (length > 0)
        as_strbuf_add(w->out, bytes, length);
}

void as_get_bytes(struct as_bit_reader *r, void *bytes, size_t length)
{
    const size_t available = AS_MIN(length, as_bits_left(r) / 8);
    if (available > 0)
        memcpy(bytes, r->bytes + r->position / 8, available);
    if (available < length)
        memset((char *)bytes + available, 0, length - available);
    r->position += (uint64_t)length * 8;
}
