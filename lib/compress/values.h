/* The value codecs. Each writes its own settings before its data, starts and ends on a whole byte,
 * and finds its own end.
 *
 * Only the plain one carries NaN and infinity; the others get finite values, and give them. Any
 * count from 0 is fine. Decoders trust nothing; they may leave it to the caller to notice that the
 * bits ran out. Scratch memory comes from the pool. */
#ifndef AS_COMPRESS_VALUES_H
#define AS_COMPRESS_VALUES_H

#include "core/alloc.h"
#include "compress/bits.h"
#include "compress/config.h"

/* The order in which a codec wants its values. The caller sorts them, and sends the permutation. */
enum as_value_order {
    AS_VALUES_UNSORTED,
    AS_VALUES_DESCENDING,
    AS_MAGNITUDES_ASCENDING, /* it gets the magnitudes, and the caller sends the signs too */
};

struct as_value_codec_ops {
    enum as_value_order order;
    /* Also gives the very bits that decoding will, in `decoded`, which is apart from `values`. */
    bool (*encode)(const struct as_grace_config *, const float *values, uint32_t count, uint64_t seed,
                   struct as_bit_writer *, float *decoded, struct as_pool *, struct as_error *);
    bool (*decode)(struct as_bit_reader *, uint32_t count, float *values, struct as_pool *,
                   struct as_error *);
};

extern const struct as_value_codec_ops as_value_codecs[AS_VALUE_CODEC_COUNT];

#endif
