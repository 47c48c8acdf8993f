/* --grace_config: how gradients are cut down, coded and exchanged. as-reduce(1) lists the keys. */
#ifndef AS_COMPRESS_CONFIG_H
#define AS_COMPRESS_CONFIG_H

#include "core/observer.h"
#include "core/text.h"

enum as_sparsifier { AS_KEEP_ALL, AS_TOP_K, AS_THRESHOLD, AS_RANDOM_K };
enum as_communicator { AS_ALLREDUCE, AS_ALLGATHER, AS_BROADCAST };

/* Messages hold these numbers, so they never change. */
enum as_index_codec {
    AS_INDEX_PLAIN,  /* 32 bits each */
    AS_INDEX_ALL,    /* none are sent, since every element is */
    AS_INDEX_SEEDED, /* nor here, since as_random_indices gives them */
    AS_INDEX_BLOOM,
    AS_INDEX_RLE,
    AS_INDEX_HUFFMAN,
    AS_INDEX_DELTA,
    AS_INDEX_SKETCHML, /* SKCompress's gaps */
    AS_INDEX_AUTO,
    AS_INDEX_CODEC_COUNT
};

enum as_value_codec {
    AS_VALUE_PLAIN, /* 32 bits each */
    AS_VALUE_POLYFIT,
    AS_VALUE_POLYFIT_KNOTS,
    AS_VALUE_DEXP,
    AS_VALUE_QSGD,
    AS_VALUE_GZIP,
    AS_VALUE_QUANTILES, /* SKCompress's buckets, */
    AS_VALUE_SKETCH,    /* and with its MinMaxSketch */
    AS_VALUE_AUTO,
    AS_VALUE_CODEC_COUNT
};

enum as_bloom_policy { AS_BLOOM_LEFTMOST, AS_BLOOM_P0, AS_BLOOM_P1, AS_BLOOM_P2, AS_BLOOM_NAIVE };

struct as_grace_config {
    enum as_sparsifier sparsifier;
    double ratio, threshold;
    bool has_residual;
    enum as_communicator communicator;

    /* For a tensor that is large enough to be coded. */
    enum as_index_codec index;
    enum as_value_codec value;
    enum as_bloom_policy policy;
    double fpr; /* 0 for a tenth of the share that is kept */
    int64_t degree, levels, bucket_size, quantiles;
    double max_error; /* of AS_VALUE_AUTO: relative, in the Euclidean norm */

    bool micro_benchmark;
};

/* From a Python dictionary literal or JSON. Every failure is AS_USAGE, and names the key. A key
 * that has nothing to act on gets a notice. */
bool as_grace_parse(struct as_grace_config *grace, const char *text, const struct as_observer *observer,
                    struct as_error *err);

/* The keys that count, as members of an object that parses to the same. */
void as_grace_emit(const struct as_grace_config *grace, struct as_text *out);
/* A few words for tables and legends: "top 1% + bloom p0". */
void as_grace_label(const struct as_grace_config *grace, struct as_text *out);
/* Both, as the members "label" and "config" of a record. */
void as_grace_describe(const struct as_grace_config *grace, struct as_text *out);

/* Whether the configuration is the plain all-reduce, with nothing left out or coded. */
static inline bool as_grace_is_dense(const struct as_grace_config *grace)
{
    return grace->sparsifier == AS_KEEP_ALL && grace->communicator == AS_ALLREDUCE;
}

/* Whether it keeps a fixed share of every tensor. */
static inline bool as_grace_has_fixed_ratio(const struct as_grace_config *grace)
{
    return grace->sparsifier == AS_TOP_K || grace->sparsifier == AS_RANDOM_K;
}

/* How many of a tensor's elements top-k and random-k keep. */
uint32_t as_grace_kept_count(const struct as_grace_config *grace, uint32_t elements);

#endif
