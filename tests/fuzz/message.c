/* Fuzzes the decoders of gradient messages and of frames. Each frame is given a correct
 * checksum, or no mutation would get past that check. Accepted input must lie inside the tensor
 * and the bytes. */
#include "compress/message.h"
#include "compress/bits.h"
#include "compress/frame.h"
#include "harness.h"

#include <zlib.h>

enum { MAX_ELEMENTS = 1 << 14 };

/* Decodes for the tensor size that the message states, if that is small. */
static void try_message(const char *bytes, size_t length)
{
    static struct as_coder *coder;
    struct as_bit_reader past_codecs = {.bytes = bytes, .length = length, .position = 8};
    const uint32_t elements = (uint32_t)(as_get_varint(&past_codecs) % MAX_ELEMENTS);
    struct as_sparse_tensor entries;
    struct as_message_size size;
    if (!coder)
        coder = as_coder_create(&why);
    INSIST(coder);
    if (!accepted(as_message_decode(coder, bytes, length, elements, &entries, &size, &why))) {
        INSIST(why.code == AS_BAD_INPUT || why.code == AS_TOO_NEW);
        return;
    }
    INSIST(size.bytes <= length && size.index_bytes + size.value_bytes < size.bytes);
    INSIST(entries.indices ? entries.count <= elements : entries.count == elements);
    for (uint32_t i = 0; entries.indices && i < entries.count; i++)
        INSIST(entries.indices[i] < (i + 1 < entries.count ? entries.indices[i + 1] : elements));
}

static void try_frame(const char *bytes, size_t length)
{
    const uint32_t sum = (uint32_t)crc32_z(0, (const Bytef *)bytes, length);
    struct as_named_shape tensor;
    struct as_byte_view message;
    char *framed = malloc(length + sizeof sum);
    INSIST(framed);
    memcpy(framed, bytes, length);
    memcpy(framed + length, &sum, sizeof sum);
    struct as_byte_view file = {.bytes = framed, .length = length + sizeof sum};
    if (accepted(as_frame_read(&file, &tensor, &message, &why))) {
        INSIST(as_npy_shape_numel(&tensor.shape) <= AS_MAX_ELEMENTS);
        INSIST(message.bytes + message.length + sizeof sum == file.bytes);
    }
    free(framed);
}

void try_input(const char *bytes, size_t length)
{
    try_message(bytes, length);
    try_frame(bytes, length);
}
