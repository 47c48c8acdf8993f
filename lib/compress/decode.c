/* Reading a message, of which nothing is trusted. */
#include "compress/coder.h"

/* The least that follows the header, by which a false count is caught before it costs memory. */
static uint64_t least_bits(struct as_codec_pair form, uint64_t count)
{
    const unsigned mapping = as_codec_pair_sorts(form) && count > 0 ? as_bit_length(count - 1) : 0;
    const unsigned index = form.index == AS_INDEX_PLAIN     ? 32
                           : form.index == AS_INDEX_HUFFMAN ? 4 + mapping
                           : form.index == AS_INDEX_DELTA   ? 1 + mapping
                                                            : mapping;
    return count * (index + (form.value == AS_VALUE_PLAIN ? 32 : 0));
}

static bool read_header(struct as_message *m, struct as_bit_reader *r, uint32_t *seed)
{
    const uint32_t first = as_get_bits(r, 8);
    if (first >= AS_MESSAGE_VERSION_FLAG)
        return as_fail(m->err, AS_TOO_NEW,
                       "the message's version %" PRIu32 " is newer than version %d, which "
                       "autoshard " AS_VERSION " reads; upgrade autoshard",
                       first - AS_MESSAGE_VERSION_FLAG + AS_MESSAGE_VERSION + 1, AS_MESSAGE_VERSION);
    if (first / AS_CODEC_BASE >= AS_INDEX_CODEC_COUNT || first % AS_CODEC_BASE >= AS_VALUE_CODEC_COUNT)
        return as_fail(m->err, AS_BAD_INPUT,
                       "the message's first byte is %" PRIu32 ", which names no codecs", first);
    m->form = (struct as_codec_pair){first / AS_CODEC_BASE, first % AS_CODEC_BASE};

    const uint64_t elements = as_get_varint(r);
    const uint64_t count = m->form.index == AS_INDEX_ALL ? elements : as_get_varint(r);
    if (elements != m->entries.elements)
        return as_fail(m->err, AS_BAD_INPUT,
                       "the message is for a tensor of %" PRIu64 " elements, not %" PRIu32,
                       elements, m->entries.elements);
    if (count > elements)
        return as_fail(m->err, AS_BAD_INPUT,
                       "the message claims %" PRIu64 " entries of a tensor of %" PRIu64, count,
                       elements);
    *seed = m->form.index == AS_INDEX_SEEDED ? as_get_bits(r, 32) : 0;
    m->entries.count = (uint32_t)count;
    m->mapping = (struct as_mapping){as_value_codecs[m->form.value].order, m->entries.count};
    return least_bits(m->form, count) <= as_bits_left(r) ||
           as_fail(m->err, AS_BAD_INPUT, "the message is cut short of its %" PRIu64 " entries",
                   count);
}

static bool read_plain_indices(struct as_message *m, struct as_bit_reader *r, uint32_t *indices)
{
    const uint32_t count = m->entries.count, elements = m->entries.elements;
    if (as_codec_pair_sorts(m->form))
        return as_permutation_read_indices(&m->mapping, r, elements, indices, &m->coder->pool, m->err);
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
    if (!as_bloom_read(&m->bloom, r, count, &m->coder->pool, m->err) ||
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
    if (m->form.index == AS_INDEX_ALL)
        return true;
    if (m->form.index == AS_INDEX_BLOOM)
        return read_filter(m, r);
    if (!as_message_reserve_indices(m))
        return false;
    uint32_t *indices = m->coder->indices.at;
    if (m->form.index == AS_INDEX_PLAIN)
        return read_plain_indices(m, r, indices);
    if (m->form.index == AS_INDEX_SEEDED)
        return as_random_indices(seed, elements, count, indices, m->err);
    return as_lossless_index_codecs[m->form.index]->decode(r, count, elements, indices, &m->coder->pool,
                                                      m->err);
}

static bool read_values(struct as_message *m, struct as_bit_reader *r)
{
    const struct as_value_codec_ops *coding = &as_value_codecs[m->form.value];
    struct as_pool *pool = &m->coder->pool;
    float *sorted;
    if (!as_message_reserve_values(m))
        return false;
    m->entries.values = m->coder->values;
    if (!as_codec_pair_sorts(m->form))
        return coding->decode(r, m->entries.count, m->coder->values, pool, m->err);
    if (!AS_POOL_NEW(pool, sorted, m->entries.count, m->err) ||
        !coding->decode(r, m->entries.count, sorted, pool, m->err))
        return false;
    as_permutation_unsort(&m->mapping, sorted, m->coder->values);
    return true;
}

static bool read_message(struct as_message *m, struct as_bit_reader *r)
{
    uint32_t seed;
    if (!read_header(m, r, &seed))
        return false;
    const size_t indices_at = r->at / 8;
    if (!read_indices(m, r, seed) ||
        (m->form.index != AS_INDEX_PLAIN && as_codec_pair_sorts(m->form) &&
         !as_permutation_read(&m->mapping, r, &m->coder->pool, m->err)))
        return false;
    const size_t values_at = r->at / 8;
    if (!read_values(m, r))
        return false;
    const size_t end = r->at / 8;
    m->size = (struct as_message_size){end, values_at - indices_at, end - values_at,
                                       as_codec_pair_is_coded(m->form)};
    return true;
}

bool as_message_decode(struct as_coder *coder, const char *bytes, size_t length, uint32_t elements,
                       struct as_sparse_tensor *entries, struct as_message_size *size,
                       struct as_error *err)
{
    struct as_message m = {coder, .entries = {elements}, .err = err};
    struct as_bit_reader r = {bytes, length};
    as_pool_clear(&coder->pool);
    const bool ok = as_message_check_elements(elements, err) && read_message(&m, &r);
    if (as_bits_overrun(&r)) /* which is the cause of whatever else went wrong */
        return as_fail(err, AS_BAD_INPUT, "the message is cut short after %zu byte%s", length,
                       AS_PLURAL(length));
    *entries = m.entries;
    *size = m.size;
    return ok;
}
