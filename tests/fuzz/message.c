/* Gradient messages, and the frames that hold them in a file. A frame gets the right checksum, or
 * no change would get past it. What is accepted lies inside the tensor and the bytes. */
#include "compress/message.h"
#include "harness.h"
#include "compress/bits.h"
#include "compress/frame.h"

#include <zlib.h>

enum { MOST_ELEMENTS = 1 << 14 };

/* For a tensor of the size that the message states, if that is small. */
static void try_message(const char *bytes, size_t length)
{
    static struct as_coder *coder;
    struct as_bit_reader past_codecs = {bytes, length, 8};
    const uint32_t elements = (uint32_t)(as_get_varint(&past_codecs) % MOST_ELEMENTS);
    struct as_sparse_tensor got;
    struct as_message_size size;
    if (!coder)
        coder = as_coder_create(&why);
    INSIST(coder);
    if (!accepted(as_message_decode(coder, bytes, length, elements, &got, &size, &why))) {
        INSIST(why.code == AS_BAD_INPUT || why.code == AS_TOO_NEW);
        return;
    }
    INSIST(size.bytes <= length && size.index_bytes + size.value_bytes < size.bytes);
    INSIST(got.indices ? got.count <= elements : got.count == elements);
    for (uint32_t i = 0; got.indices && i < got.count; i++)
        INSIST(got.indices[i] < (i + 1 < got.count ? got.indices[i + 1] : elements));
}

static void try_frame(const char *bytes, size_t length)
{
    const uint32_t sum = (uint32_t)crc32_z(0, (const Bytef *)bytes, length);
    struct as_named_shape tensor;
    struct as_byte_view message;
    char *mended = malloc(length + sizeof sum);
    INSIST(mended);
    memcpy(mended, bytes, length);
    memcpy(mended + length, &sum, sizeof sum);
    struct as_byte_view file = {mended, length + sizeof sum};
    if (accepted(as_frame_read(&file, &tensor, &message, &why))) {
        INSIST(as_npy_shape_numel(&tensor.shape) <= AS_MAX_ELEMENTS);
        INSIST(message.bytes + message.length + sizeof sum == file.bytes);
    }
    free(mended);
}

void try_input(const char *bytes, size_t length)
{
    try_message(bytes, length);
    try_frame(bytes, length);
}
