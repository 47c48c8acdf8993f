/* Decodes a message from untrusted bytes. */
#include "compress/coder.h"

/* A lower bound on the bits after the header. It rejects a false count before any memory is
 * allocated for it. */
static uint64_t min_body_bits(struct as_codec_pair codecs, uint64_t count)
{
    const unsigned permutation =
        as_codec_pair_sorts(codecs) && count > 0 ? as_bit_length(count - 1) : 0;
    const unsigned index = codecs.index == AS_INDEX_PLAIN     ? 32
                           : codecs.index == AS_INDEX_HUFFMAN ? 4 + permutation
                           : codecs.index == AS_INDEX_DELTA   ? 1 + permutation
                                                              : permutation;
    return count * (index + (codecs.value == AS_VALUE_PLAIN ? 32 : 0));
}

static bool read_header(struct as_message *m, struct as_bit_reader *r, uint32_t *seed)
{
    const uint32_t first = as_get_bits(r, 8);
    if (first >= AS_MESSAGE_VERSION_FLAG)
        return as_fail(m->err, AS_TOO_NEW,
                       "the message's version %" PRIu32 " is newer than version %d, which "
                       "autoshard " AS_VERSION " reads; upgrade autoshard",
                       first - AS_MESSAGE_VERSION_FLAG + AS_MESSAGE_VERSION + 1,
                       AS_MESSAGE_VERSION);
    if (first / AS_CODEC_BASE >= AS_INDEX_CODEC_COUNT ||
        first % AS_CODEC_BASE >= AS_VALUE_CODEC_COUNT)
        return as_fail(m->err, AS_BAD_INPUT,
                       "the message's first byte is %" PRIu32 ", which names no codecs", first);
    m->codecs =
        (struct as_codec_pair){.index = first / AS_CODEC_BASE, .value = first % AS_CODEC_BASE};

    const uint64_t elements = as_get_varint(r);
    const uint64_t count = m->codecs.index == AS_INDEX_ALL ? elements : as_get_varint(r);
    if (elements != m->entries.elements)
        return as_fail(m->err, AS_BAD_INPUT,
                       "the message is for a tensor of %" PRIu64 " elements, not %" PRIu32,
                       elements, m->entries.elements);
    if (count > elements)
        return as_fail(m->err, AS_BAD_INPUT,
                       "the message claims %" PRIu64 " entries of a tensor of %" PRIu64, count,
                       elements);
    *seed = m->codecs.index == AS_INDEX_SEEDED ? as_get_bits(r, 32) : 0;
    m->entries.count = (uint32_t)count;
    m->permutation = (struct as_permutation){.order = as_value_codecs[m->codecs.value].order,
                                             .count = m->entries.count};
    return min_body_bits(m->codecs, count) <= as_bits_left(r) ||
           as_fail(m->err, AS_BAD_INPUT, "the message is cut short of its %" PRIu64 " entries",
                   count);
}

static bool read_plain_indices(struct as_message *m, struct as_bit_reader *r, uint32_t *indices)
{
    const uint32_t count = m->entries.count, elements = m->entries.elements;
    if (as_codec_pair_sorts(m->codecs))
        return as_permutation_read_indices(&m->permutation, r, elements, indices, &m->coder->arena,
                                           m->err);
    as_get_bytes(r, indices, count * sizeof *indices);
    for (uint32_t i = 0; i < count; i++)
        if (indices[i] >= elements || (i > 0 && indices[i] <= indices[i - 1]))
            return as_fail(m->err, AS_BAD_INPUT,
                           "the index %" PRIu32 " is out of order or outside the tensor",
                           indices[i]);
    return true;
}

static bool read_filter(struct as_message *m, struct as_bit_reader *r)
{
    const uint32_t count = m->entries.count;
    if (!as_bloom_read(&m->bloom, r, count, &m->coder->arena, m->err) ||
        !as_message_choose_positives(m))
        return false;
    return m->entries.count == count ||
           as_fail(m->err, AS_BAD_INPUT,
                   "bloom: the filter has %" PRIu32 " positives for %" PRIu32 " values",
                   m->entries.count, count);
}

static bool read_indices(struct as_message *m, struct as_bit_reader *r, uint32_t seed)
{
    const uint32_t count = m->entries.count, elements = m->entries.elements;
    if (m->codecs.index == AS_INDEX_ALL)
        return true;
    if (m->codecs.index == AS_INDEX_BLOOM)
        return read_filter(m, r);
    if (!as_message_reserve_indices(m))
        return false;
    uint32_t *indices = m->coder->indices.items;
    if (m->codecs.index == AS_INDEX_PLAIN)
        return read_plain_indices(m, r, indices);
    if (m->codecs.index == AS_INDEX_SEEDED)
        return as_random_indices(seed, elements, count, indices, m->err);
    return as_lossless_index_codecs[m->codecs.index]->decode(r, count, elements, indices,
                                                             &m->coder->arena, m->err);
}

static bool read_values(struct as_message *m, struct as_bit_reader *r)
{
    const struct as_value_codec_ops *codec = &as_value_codecs[m->codecs.value];
    struct as_mem_arena *arena = &m->coder->arena;
    float *sorted;
    if (!as_message_reserve_values(m))
        return false;
    m->entries.values = m->coder->values;
    if (!as_codec_pair_sorts(m->codecs))
        return codec->decode(r, m->entries.count, m->coder->values, arena, m->err);
    if (!AS_ARENA_NEW(arena, sorted, m->entries.count, m->err) ||
        !codec->decode(r, m->entries.count, sorted, arena, m->err))
        return false;
    as_permutation_unsort(&m->permutation, sorted, m->coder->values);
    return true;
}

static bool read_message(struct as_message *m, struct as_bit_reader *r)
{
    uint32_t seed;
    if (!read_header(m, r, &seed))
        return false;
    const size_t indices_start = r->position / 8;
    if (!read_indices(m, r, seed))
        return false;
    if (as_codec_pair_has_permutation(m->codecs) &&
        !as_permutation_read(&m->permutation, r, &m->coder->arena, m->err))
        return false;
    const size_t values_start = r->position / 8;
    if (!read_values(m, r))
        return false;
    const size_t end = r->position / 8;
    m->size = (struct as_message_size){
        .bytes = end,
        .index_bytes = values_start - indices_start,
        .value_bytes = end - values_start,
        .is_coded = as_codec_pair_is_coded(m->codecs),
    };
    return true;
}

bool as_message_decode(struct as_coder *coder, const char *bytes, size_t length, uint32_t elements,
                       struct as_sparse_tensor *entries, struct as_message_size *size,
                       struct as_error *err)
{
    struct as_message m = {.coder = coder, .entries.elements = elements, .err = err};
    struct as_bit_reader r = {.bytes = bytes, .length = length};
    as_mem_arena_clear(&coder->arena);
    const bool ok = as_message_check_elements(elements, err) && read_message(&m, &r);
    if (as_bits_overrun(&r)) /* an overrun explains any other failure */
        return as_fail(err, AS_BAD_INPUT, "the message is cut short after %zu byte%s", length,
                       AS_PLURAL(length));
    *entries = m.entries;
    *size = m.size;
    return ok;
}
