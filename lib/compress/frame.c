/* Writes and reads frames. as-reduce(1) specifies their layout. */
#include "compress/frame.h"

#include "compress/bits.h"

#include <zlib.h>

enum { MAGIC = 0x529d, MAGIC_BITS = 16, VERSION = 1 };

static uint32_t checksum(const char *bytes, size_t length)
{
    return (uint32_t)crc32_z(0, (const Bytef *)bytes, length);
}

static void put_length_prefixed(struct as_bit_writer *w, const char *bytes, size_t length)
{
    as_put_varint(w, length);
    as_put_bytes(w, bytes, length);
}

void as_frame_write(const struct as_named_shape *tensor, const struct as_strbuf *message,
                    struct as_strbuf *out)
{
    const size_t start = out->length;
    struct as_bit_writer w = {.out = out};
    as_put_bits(&w, MAGIC, MAGIC_BITS);
    as_put_bits(&w, VERSION, 3);
    as_put_bits(&w, tensor->has_next, 1);
    as_put_bits(&w, (uint32_t)tensor->shape.rank, 4);
    for (int d = 0; d < tensor->shape.rank; d++)
        as_put_varint(&w, (uint64_t)tensor->shape.dims[d]);
    put_length_prefixed(&w, tensor->name, strlen(tensor->name));
    put_length_prefixed(&w, as_strbuf_cstr(message), message->length);
    out->failed |= message->failed;
    if (!out->failed)
        as_put_bits(&w, checksum(out->data + start, out->length - start), 32);
}

static bool get_length_prefixed(struct as_bit_reader *r, struct as_byte_view *bytes)
{
    const uint64_t length = as_get_varint(r);
    if (as_bits_overrun(r) || length > as_bits_left(r) / 8)
        return false;
    *bytes = (struct as_byte_view){.bytes = r->bytes + r->position / 8, .length = length};
    r->position += 8 * length;
    return true;
}

bool as_frame_check_magic(const char *bytes, size_t length, struct as_error *err)
{
    struct as_bit_reader r = {.bytes = bytes, .length = length};
    return as_get_bits(&r, MAGIC_BITS) == MAGIC ||
           as_fail(err, AS_BAD_INPUT, "this is not what as-reduce --encoded writes");
}

bool as_frame_read(struct as_byte_view *file, struct as_named_shape *tensor,
                   struct as_byte_view *message, struct as_error *err)
{
    struct as_bit_reader r = {.bytes = file->bytes, .length = file->length, .position = MAGIC_BITS};
    struct as_byte_view name;
    if (!as_frame_check_magic(file->bytes, file->length, err))
        return false;
    const uint32_t version = as_get_bits(&r, 3), has_next = as_get_bits(&r, 1),
                   rank = as_get_bits(&r, 4);
    if (version > VERSION)
        return as_fail(err, AS_TOO_NEW,
                       "frame version %u is newer than version %d, which autoshard %s reads; "
                       "upgrade autoshard",
                       version, VERSION, AS_VERSION);
    *tensor = (struct as_named_shape){.shape.rank = (int)AS_MIN(rank, AS_NPY_MAX_RANK),
                                      .has_next = has_next};
    for (int d = 0; d < tensor->shape.rank; d++) {
        const uint64_t side = as_get_varint(&r);
        tensor->shape.dims[d] = (int64_t)AS_MIN(side, INT64_MAX);
    }
    if (!get_length_prefixed(&r, &name) || !get_length_prefixed(&r, message) ||
        as_bits_left(&r) < 32)
        return as_fail(err, AS_BAD_INPUT, "it is cut short, or damaged");
    const uint32_t expected = checksum(r.bytes, r.position / 8);
    if (as_get_bits(&r, 32) != expected)
        return as_fail(err, AS_BAD_INPUT, "it is damaged: its checksum does not match");
    const bool is_shape_valid =
        rank <= AS_NPY_MAX_RANK && as_npy_shape_numel(&tensor->shape) <= AS_MAX_ELEMENTS;
    if (version == 0 || !is_shape_valid || name.length > AS_FRAME_MAX_NAME_BYTES)
        return as_fail(err, AS_BAD_INPUT, "its version, name or shape is out of range");
    memcpy(tensor->name, name.bytes, name.length);
    *file = (struct as_byte_view){.bytes = r.bytes + r.position / 8,
                                  .length = r.length - r.position / 8};
    return true;
}
