/* What the writer of messages, in encode.c, shares with their reader, in decode.c.
 *
 * A message is a header, its indices, a mapping if it needs one, and its values, each starting on a
 * whole byte. autoshard-message(5) has the details. */
#ifndef AS_COMPRESS_CODER_H
#define AS_COMPRESS_CODER_H

#include "compress/bloom.h"
#include "compress/index_codecs.h"
#include "compress/permutation.h"
#include "compress/message.h"
#include "compress/value_codecs.h"

/* In version 1 the first byte holds both codecs, as two digits. From AS_MESSAGE_VERSION_FLAG on it is a
 * version. */
enum { AS_MESSAGE_VERSION = 1, AS_CODEC_BASE = 11, AS_MESSAGE_VERSION_FLAG = 0x80 };
_Static_assert((int)AS_INDEX_CODEC_COUNT <= AS_CODEC_BASE && (int)AS_VALUE_CODEC_COUNT <= AS_CODEC_BASE,
               "a twelfth codec needs a new version");

/* NULL for a codec that is plain, sends no indices or may lose some. */
extern const struct as_index_codec_ops *const as_lossless_index_codecs[AS_INDEX_CODEC_COUNT];

struct as_coder {
    const struct as_bloom_scanner *scanner;
    struct as_pool pool; /* for one call */
    struct as_index_list indices;
    float *values;
    size_t values_capacity;
};

struct as_codec_pair {
    enum as_index_codec index;
    enum as_value_codec value;
};

/* A message on its way out or in. */
struct as_message {
    struct as_coder *coder;
    struct as_codec_pair form;
    struct as_sparse_tensor entries;
    struct as_bloom bloom;
    struct as_mapping mapping;
    struct as_message_size size;
    struct as_error *err;
};

static inline bool as_codec_pair_is_coded(struct as_codec_pair form)
{
    return form.index > AS_INDEX_SEEDED || form.value != AS_VALUE_PLAIN;
}

static inline bool as_codec_pair_sorts(struct as_codec_pair form)
{
    return as_value_codecs[form.value].order != AS_VALUES_UNSORTED;
}

bool as_message_check_elements(uint32_t elements, struct as_error *err);
/* Room in the coder for the entries. The first also points their indices at it. */
bool as_message_reserve_indices(struct as_message *m);
bool as_message_reserve_values(struct as_message *m);
/* The Bloom filter's choice becomes the entries' indices. */
bool as_message_choose_positives(struct as_message *m);

#endif
