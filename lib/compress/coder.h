/* The state and helpers that the message encoder (encode.c) and decoder (decode.c) share.
 *
 * A message is a header, the indices, a permutation if the value codec needs one, and the
 * values. Each part starts on a byte boundary. autoshard-message(5) specifies the format. */
#ifndef AS_COMPRESS_CODER_H
#define AS_COMPRESS_CODER_H

#include "compress/bloom.h"
#include "compress/index_codecs.h"
#include "compress/message.h"
#include "compress/permutation.h"
#include "compress/value_codecs.h"

/* In version 1, the first byte is index codec * AS_CODEC_BASE + value codec. A first byte with
 * AS_MESSAGE_VERSION_FLAG set announces a later version instead. */
enum { AS_MESSAGE_VERSION = 1, AS_CODEC_BASE = 11, AS_MESSAGE_VERSION_FLAG = 0x80 };
_Static_assert((int)AS_INDEX_CODEC_COUNT <= AS_CODEC_BASE &&
                   (int)AS_VALUE_CODEC_COUNT <= AS_CODEC_BASE,
               "a twelfth codec needs a new version");

struct as_coder {
    const struct as_bloom_scanner *scanner;
    struct as_mem_arena arena; /* scratch memory, cleared at the start of each call */
    struct as_index_list indices;
    float *values;
    size_t values_capacity;
};

struct as_codec_pair {
    enum as_index_codec index;
    enum as_value_codec value;
};

/* A message that is being encoded or decoded. */
struct as_message {
    struct as_coder *coder;
    struct as_codec_pair codecs;
    struct as_sparse_tensor entries;
    struct as_bloom bloom;
    struct as_permutation permutation;
    struct as_message_size size;
    struct as_error *err;
};

static inline bool as_codec_pair_is_coded(struct as_codec_pair codecs)
{
    return codecs.index > AS_INDEX_SEEDED || codecs.value != AS_VALUE_PLAIN;
}

static inline bool as_codec_pair_sorts(struct as_codec_pair codecs)
{
    return as_value_codecs[codecs.value].order != AS_VALUES_UNSORTED;
}

/* Plain indices are sent in the sorted order, so they need no separate permutation. */
static inline bool as_codec_pair_has_permutation(struct as_codec_pair codecs)
{
    return as_codec_pair_sorts(codecs) && codecs.index != AS_INDEX_PLAIN;
}

bool as_message_check_elements(uint32_t elements, struct as_error *err);
/* These grow the coder's buffers to hold the entries. The first also points the entries' indices
 * at its buffer. */
bool as_message_reserve_indices(struct as_message *m);
bool as_message_reserve_values(struct as_message *m);
/* Replaces the entries' indices with the positives that the Bloom policy chooses. */
bool as_message_choose_positives(struct as_message *m);

#endif
