/* Manages a coder's buffers, for both encoding and decoding. */
#include "compress/coder.h"

#include <stdlib.h>

struct as_coder *as_coder_create(struct as_error *err)
{
    const struct as_bloom_scanner *scanner = as_bloom_scanner_choose(err);
    struct as_coder *coder;
    if (!scanner || !AS_NEW(coder, 1, err))
        return NULL;
    coder->scanner = scanner;
    return coder;
}

void as_coder_free(struct as_coder *coder)
{
    if (!coder)
        return;
    as_mem_arena_clear(&coder->arena);
    free(coder->indices.items);
    free(coder->values);
    free(coder);
}

bool as_message_reserve_indices(struct as_message *m)
{
    struct as_index_list *indices = &m->coder->indices;
    uint32_t *items =
        as_grow(indices->items, &indices->capacity, m->entries.count, sizeof *items, m->err);
    if (items)
        m->entries.indices = indices->items = items;
    return items;
}

bool as_message_reserve_values(struct as_message *m)
{
    struct as_coder *coder = m->coder;
    float *values =
        as_grow(coder->values, &coder->values_capacity, m->entries.count, sizeof *values, m->err);
    if (values)
        coder->values = values;
    return values;
}

bool as_message_choose_positives(struct as_message *m)
{
    struct as_coder *coder = m->coder;
    if (!as_bloom_choose(&m->bloom, coder->scanner, m->entries.elements, m->entries.count,
                         &coder->indices, &coder->arena, m->err))
        return false;
    m->entries.indices = coder->indices.items;
    m->entries.count = (uint32_t)coder->indices.count;
    return true;
}

bool as_message_check_elements(uint32_t elements, struct as_error *err)
{
    return elements <= AS_MAX_ELEMENTS ||
           as_fail(err, AS_TOO_LARGE,
                   "the tensor has %" PRIu32 " elements; a message holds at most %d", elements,
                   AS_MAX_ELEMENTS);
}
