/* Choosing a message's form, and writing it. */
#include "compress/coder.h"

enum { MOST_UNCODED = 1000, MOST_UNCODED_BY_DEXP = 9000 }; /* elements */

static struct as_codec_pair plain_form(const struct as_encode_args *encoding)
{
    const struct as_sparse_tensor *kept = &encoding->kept;
    if (!kept->indices && kept->count == kept->elements)
        return (struct as_codec_pair){AS_INDEX_ALL};
    return (struct as_codec_pair){encoding->grace->sparsifier == AS_RANDOM_K ? AS_INDEX_SEEDED
                                                                               : AS_INDEX_PLAIN};
}

static struct as_codec_pair intended_form(const struct as_encode_args *encoding)
{
    const struct as_grace_config *grace = encoding->grace;
    const struct as_sparse_tensor *kept = &encoding->kept;
    const uint32_t most_uncoded = grace->value == AS_VALUE_AUTO   ? 0
                                  : grace->value == AS_VALUE_DEXP ? MOST_UNCODED_BY_DEXP
                                                                  : MOST_UNCODED;
    struct as_codec_pair form = plain_form(encoding);
    if (kept->elements <= most_uncoded || kept->count == 0)
        return form;
    if (grace->value == AS_VALUE_AUTO && kept->count == kept->elements)
        form.index = AS_INDEX_ALL;
    else if (grace->index > AS_INDEX_SEEDED && kept->indices)
        form.index = grace->index;
    form.value = grace->value;
    return as_codec_pair_is_coded(form) && as_all_finite(kept->values, kept->count)
               ? form
               : plain_form(encoding);
}

/* Turns the kept entries into those that the receiver of their filter will get. */
static bool pass_through_filter(struct as_message *m, const struct as_encode_args *encoding)
{
    struct as_pool *pool = &m->coder->pool;
    float *values;
    if (!as_bloom_build(&m->bloom, encoding, pool, m->err) || !as_message_choose_positives(m))
        return false;
    if (m->bloom.policy == AS_BLOOM_NAIVE)
        return true;
    if (!AS_POOL_NEW(pool, values, m->entries.count, m->err) ||
        !encoding->reread(encoding->context, m->entries.indices, m->entries.count, values, m->err))
        return false;
    m->entries.values = values;
    if (!as_all_finite(values, m->entries.count)) {
        m->form = plain_form(encoding);
        m->entries = encoding->kept;
    }
    return true;
}

static void write_header(const struct as_message *m, uint32_t seed, struct as_bit_writer *w)
{
    as_put_bits(w, m->form.index * AS_CODEC_BASE + m->form.value, 8);
    as_put_varint(w, m->entries.elements);
    if (m->form.index != AS_INDEX_ALL)
        as_put_varint(w, m->entries.count);
    if (m->form.index == AS_INDEX_SEEDED)
        as_put_bits(w, seed, 32);
    as_put_padding(w);
}

static bool write_indices(const struct as_message *m, struct as_bit_writer *w)
{
    const struct as_sparse_tensor *entries = &m->entries;
    const enum as_index_codec codec = m->form.index;
    if (codec == AS_INDEX_PLAIN && as_codec_pair_sorts(m->form))
        as_permutation_write_indices(&m->mapping, entries->indices, w);
    else if (codec == AS_INDEX_PLAIN)
        as_put_bytes(w, entries->indices, entries->count * sizeof *entries->indices);
    else if (codec == AS_INDEX_BLOOM)
        as_bloom_write(&m->bloom, w);
    else if (as_lossless_index_codecs[codec] &&
             !as_lossless_index_codecs[codec]->encode(entries->indices, entries->count,
                                                 entries->elements, w, &m->coder->pool, m->err))
        return false;
    if (codec != AS_INDEX_PLAIN && as_codec_pair_sorts(m->form))
        as_permutation_write(&m->mapping, w);
    return true;
}

/* Leaves what the values will decode to in the coder's. */
static bool write_message(struct as_message *m, const struct as_encode_args *encoding,
                          struct as_text *out)
{
    const struct as_value_codec_ops *coding = &as_value_codecs[m->form.value];
    const uint32_t count = m->entries.count;
    struct as_pool *pool = &m->coder->pool;
    struct as_bit_writer w = {out};
    float *sorted = NULL, *decoded = m->coder->values;

    m->mapping = (struct as_mapping){coding->order, count};
    if (as_codec_pair_sorts(m->form) &&
        !(AS_POOL_NEW(pool, sorted, count, m->err) && AS_POOL_NEW(pool, decoded, count, m->err) &&
          as_permutation_sort(&m->mapping, m->entries.values, sorted, pool, m->err)))
        return false;

    const size_t start = out->length;
    write_header(m, encoding->shared_seed, &w);
    const size_t indices_at = out->length;
    if (!write_indices(m, &w))
        return false;
    const size_t values_at = out->length;
    if (!coding->encode(encoding->grace, sorted ? sorted : m->entries.values, count,
                        encoding->own_seed, &w, decoded, pool, m->err))
        return false;
    if (sorted)
        as_permutation_unsort(&m->mapping, decoded, m->coder->values);
    m->size = (struct as_message_size){out->length - start, values_at - indices_at,
                                       out->length - values_at, as_codec_pair_is_coded(m->form)};
    return as_text_ok(out, m->err);
}

/* Gives up whichever of auto's codecs saved nothing, and says whether there was one. */
static bool retreat(struct as_message *m)
{
    const size_t plain_bytes = (size_t)m->entries.count * 4;
    const bool index_lost = m->form.index == AS_INDEX_AUTO && m->size.index_bytes >= plain_bytes;
    const bool value_lost = m->form.value == AS_VALUE_AUTO && m->size.value_bytes >= plain_bytes;
    if (index_lost)
        m->form.index = AS_INDEX_PLAIN;
    if (value_lost)
        m->form.value = AS_VALUE_PLAIN;
    return index_lost || value_lost;
}

bool as_message_encode(struct as_coder *coder, const struct as_encode_args *encoding,
                       struct as_text *out, struct as_sparse_tensor *sent, struct as_message_size *size,
                       struct as_error *err)
{
    const size_t start = out->length;
    struct as_message m = {coder, intended_form(encoding), encoding->kept, .err = err};
    as_pool_clear(&coder->pool);
    if (!as_message_check_elements(m.entries.elements, err) ||
        (m.form.index == AS_INDEX_BLOOM && !pass_through_filter(&m, encoding)) ||
        !as_message_reserve_values(&m))
        return false;
    do {
        as_text_cut(out, start);
        if (!write_message(&m, encoding, out))
            return false;
    } while (retreat(&m));

    if (m.form.index == AS_INDEX_ALL)
        m.entries.indices = NULL;
    else if (!m.entries.indices &&
             !as_message_reserve_indices(&m)) /* none, which is not to look like all */
        return false;
    m.entries.values = coder->values;
    *sent = m.entries;
    *size = m.size;
    return true;
}
