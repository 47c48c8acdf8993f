/* Builds, writes and reads length-limited canonical Huffman codes. */
#include "compress/prefix_code.h"

#include <stdlib.h>

#define LENGTH_BITS 5

struct huffman_node {
    uint64_t weight;
    uint32_t symbol, parent, depth;
};

static int lightest_first(const void *left, const void *right)
{
    const struct huffman_node *a = left, *b = right;
    return a->weight != b->weight ? AS_COMPARE(a->weight, b->weight)
                                  : AS_COMPARE(a->symbol, b->symbol);
}

/* Builds the Huffman tree with two queues. The leaves are sorted by weight, and the internal
 * nodes are created in order of weight, so the lightest node is at the head of one of the two.
 * Returns the maximum depth. */
static uint32_t build_tree(struct huffman_node *nodes, uint32_t leaves)
{
    const uint32_t root = 2 * leaves - 2;
    for (uint32_t created = leaves, leaf = 0, internal = leaves; created <= root; created++) {
        nodes[created].weight = 0;
        for (int side = 0; side < 2; side++) {
            const bool is_leaf = leaf < leaves && (internal == created ||
                                                   nodes[leaf].weight <= nodes[internal].weight);
            struct huffman_node *child = &nodes[is_leaf ? leaf++ : internal++];
            child->parent = created;
            nodes[created].weight += child->weight;
        }
    }
    for (uint32_t i = root; i-- > 0;)
        nodes[i].depth = nodes[nodes[i].parent].depth + 1;
    return nodes[0].depth;
}

static bool allocate_code(struct as_prefix_code *code, uint32_t nsymbols,
                          struct as_mem_arena *arena, struct as_error *err)
{
    if (nsymbols > AS_PREFIX_MAX_SYMBOLS)
        return as_fail(err, AS_TOO_LARGE, "a Huffman code has at most %d symbols, not %" PRIu32,
                       AS_PREFIX_MAX_SYMBOLS, nsymbols);
    *code = (struct as_prefix_code){.nsymbols = nsymbols};
    return AS_ARENA_NEW(arena, code->lengths, nsymbols, err) &&
           AS_ARENA_NEW(arena, code->codewords, nsymbols, err) &&
           AS_ARENA_NEW(arena, code->sorted_symbols, nsymbols, err);
}

static uint32_t reverse_bits(uint64_t word, unsigned length)
{
    uint32_t result = 0;
    for (; length > 0; length--, word >>= 1)
        result = result << 1 | (word & 1);
    return result;
}

/* Derives the canonical codewords and the decoding tables from the lengths. */
static bool assign_codewords(struct as_prefix_code *code, struct as_error *err)
{
    for (uint32_t symbol = 0; symbol < code->nsymbols; symbol++)
        code->length_counts[code->lengths[symbol]]++;
    code->length_counts[0] = 0;

    uint64_t next_codeword[AS_PREFIX_MAX_BITS + 1] = {0};
    uint32_t next_position[AS_PREFIX_MAX_BITS + 1] = {0};
    for (unsigned length = 1; length <= AS_PREFIX_MAX_BITS; length++) {
        next_codeword[length] = (next_codeword[length - 1] + code->length_counts[length - 1]) * 2;
        next_position[length] = next_position[length - 1] + code->length_counts[length - 1];
        if (next_codeword[length] + code->length_counts[length] > (uint64_t)1 << length)
            return as_fail(err, AS_BAD_INPUT, "a Huffman code has too many codewords of %u bit%s",
                           length, AS_PLURAL(length));
    }

    for (uint32_t symbol = 0; symbol < code->nsymbols; symbol++) {
        const unsigned length = code->lengths[symbol];
        if (length == 0)
            continue;
        code->codewords[symbol] = reverse_bits(next_codeword[length]++, length);
        code->sorted_symbols[next_position[length]++] = symbol;
        if (length <= AS_PREFIX_LOOKUP_BITS)
            for (size_t i = code->codewords[symbol]; i < AS_COUNT(code->lookup); i += 1U << length)
                code->lookup[i] = symbol << 8 | length;
    }
    return true;
}

bool as_prefix_build(struct as_prefix_code *code, const uint64_t *counts, uint32_t nsymbols,
                     struct as_mem_arena *arena, struct as_error *err)
{
    struct huffman_node *nodes;
    if (!allocate_code(code, nsymbols, arena, err) ||
        !AS_ARENA_NEW(arena, nodes, 2 * nsymbols, err))
        return false;
    uint32_t leaves = 0;
    for (uint32_t symbol = 0; symbol < nsymbols; symbol++)
        if (counts[symbol] > 0)
            nodes[leaves++] = (struct huffman_node){.weight = counts[symbol], .symbol = symbol};
    qsort(nodes, leaves, sizeof *nodes, lightest_first);

    /* Halving the weights preserves their order and makes the tree shallower. */
    while (leaves > 1 && build_tree(nodes, leaves) > AS_PREFIX_MAX_BITS)
        for (uint32_t i = 0; i < leaves; i++)
            nodes[i].weight -= nodes[i].weight / 2;
    for (uint32_t i = 0; i < leaves; i++)
        code->lengths[nodes[i].symbol] = (uint8_t)AS_MAX(nodes[i].depth, 1);
    return assign_codewords(code, err);
}

static bool length_changes(const struct as_prefix_code *code, uint32_t symbol)
{
    return code->lengths[symbol] != (symbol > 0 ? code->lengths[symbol - 1] : 0);
}

void as_prefix_write(const struct as_prefix_code *code, struct as_bit_writer *w)
{
    for (uint32_t symbol = 0; symbol < code->nsymbols; symbol++) {
        as_put_bits(w, length_changes(code, symbol), 1);
        if (length_changes(code, symbol))
            as_put_bits(w, code->lengths[symbol], LENGTH_BITS);
    }
}

uint64_t as_prefix_written_bits(const struct as_prefix_code *code)
{
    uint64_t bits = 0;
    for (uint32_t symbol = 0; symbol < code->nsymbols; symbol++)
        bits += length_changes(code, symbol) ? 1 + LENGTH_BITS : 1;
    return bits;
}

bool as_prefix_read(struct as_prefix_code *code, uint32_t nsymbols, struct as_bit_reader *r,
                    struct as_mem_arena *arena, struct as_error *err)
{
    if (!allocate_code(code, nsymbols, arena, err))
        return false;
    uint8_t length = 0;
    for (uint32_t symbol = 0; symbol < nsymbols; symbol++) {
        if (as_get_bits(r, 1))
            length = (uint8_t)as_get_bits(r, LENGTH_BITS);
        code->lengths[symbol] = length;
    }
    return assign_codewords(code, err);
}

uint32_t as_prefix_get_long(const struct as_prefix_code *code, struct as_bit_reader *r)
{
    /* `rank` counts from the first codeword of the current length, and `first` is that
     * codeword's position in `sorted_symbols`. */
    uint64_t bits = as_peek_bits(r), rank = 0, first = 0;
    for (unsigned length = 1; length <= AS_PREFIX_MAX_BITS; length++, bits >>= 1) {
        rank = rank * 2 + (bits & 1);
        if (rank < code->length_counts[length]) {
            r->position += length;
            return code->sorted_symbols[first + rank];
        }
        rank -= code->length_counts[length];
        first += code->length_counts[length];
    }
    return code->nsymbols;
}
