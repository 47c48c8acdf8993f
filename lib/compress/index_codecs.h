/* The lossless index codecs. Each starts and ends on a whole byte, and finds its own end.
 * autoshard-message(5) and autoshard-codecs(7) give their layouts. */
#ifndef AS_COMPRESS_INDEX_CODECS_H
#define AS_COMPRESS_INDEX_CODECS_H

#include "core/alloc.h"
#include "compress/bits.h"

/* For ascending indices below `elements`. What decoding gives is such indices too. */
struct as_index_codec_ops {
    bool (*encode)(const uint32_t *indices, uint32_t count, uint32_t elements,
                   struct as_bit_writer *, struct as_pool *, struct as_error *);
    bool (*decode)(struct as_bit_reader *, uint32_t count, uint32_t elements, uint32_t *indices,
                   struct as_pool *, struct as_error *);
};

extern const struct as_index_codec_ops as_rle_indices, as_huffman_indices, as_delta_indices,
    as_sketchml_indices, as_auto_indices;

#endif
