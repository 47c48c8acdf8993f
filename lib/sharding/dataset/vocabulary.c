/* Collects a column's distinct hashes, and looks up a hash's row. */
#include "sharding/dataset/vocabulary.h"

#include "core/alloc.h"
#include "core/machine.h"
#include "core/sort.h"
#include "kernels/embedding_bags.h"

#include <stdlib.h>
#include <string.h>

/* Linear probing. An empty slot holds 0, so the one text in 2^64 with that hash counts as
 * unseen. */
static uint64_t *find_slot(uint64_t *hashes, size_t slots, uint64_t hash)
{
    size_t at = hash & (slots - 1);
    while (hashes[at] != 0 && hashes[at] != hash)
        at = (at + 1) & (slots - 1);
    return &hashes[at];
}

static bool grow(struct as_vocabulary *v, struct as_error *err)
{
    size_t slots = AS_MAX(2 * v->slots, 256);
    int64_t bytes = (int64_t)(slots * sizeof *v->hashes);
    uint64_t *hashes;
    if ((bytes > 16 * AS_MIB && bytes > as_machine_free_bytes()) || !AS_NEW(hashes, slots, err))
        return as_fail(err, AS_TOO_LARGE,
                       "over %zu distinct values do not fit in memory; give --max-rows", v->count);
    for (size_t i = 0; i < v->slots; i++)
        *find_slot(hashes, slots, v->hashes[i]) = v->hashes[i];
    free(v->hashes);
    v->hashes = hashes;
    v->slots = slots;
    return true;
}

struct as_vocabulary as_vocabulary_init(int64_t max_rows)
{
    return (struct as_vocabulary){.max_rows = max_rows ? AS_MIN(max_rows, AS_BAGS_MAX_ROWS)
                                                       : AS_BAGS_MAX_ROWS};
}

struct as_vocabulary as_vocabulary_modulo(int64_t rows, bool has_row_ids)
{
    return (struct as_vocabulary){.max_rows = rows, .is_hashed = true, .has_row_ids = has_row_ids};
}

bool as_vocabulary_add(struct as_vocabulary *vocabulary, struct as_value_key key,
                       struct as_error *err)
{
    if (vocabulary->is_hashed)
        return true;
    if (4 * vocabulary->count >= 3 * vocabulary->slots && !grow(vocabulary, err))
        return false;
    uint64_t *slot = find_slot(vocabulary->hashes, vocabulary->slots, key.stored);
    if (*slot == key.stored)
        return true;
    *slot = key.stored;
    vocabulary->count++;
    if (!as_aliases_add(&vocabulary->aliases, key, err))
        return false;
    if (as_vocabulary_rows(vocabulary) > vocabulary->max_rows) {
        as_vocabulary_free(vocabulary);
        vocabulary->is_hashed = true;
    }
    return true;
}

void as_vocabulary_freeze(struct as_vocabulary *vocabulary)
{
    size_t count = 0;
    for (size_t i = 0; i < vocabulary->slots; i++)
        if (vocabulary->hashes[i] != 0)
            vocabulary->hashes[count++] = vocabulary->hashes[i];
    if (count > 0)
        as_sort_u64(vocabulary->hashes, count);
    as_aliases_sort(&vocabulary->aliases);
}

void as_vocabulary_free(struct as_vocabulary *vocabulary)
{
    free(vocabulary->hashes);
    free(vocabulary->aliases.items);
    *vocabulary = (struct as_vocabulary){.max_rows = vocabulary->max_rows};
}

int64_t as_vocabulary_rows(const struct as_vocabulary *vocabulary)
{
    return vocabulary->is_hashed ? vocabulary->max_rows : (int64_t)vocabulary->count + 1;
}

/* Interpolation search; returns `count` if the hash is absent. Hashes are uniform, so each guess
 * reduces the error to about its square root, and a few guesses end within a step or two. */
static size_t find_position(uint64_t hash, const uint64_t *sorted, size_t count)
{
    const double density = (double)count * 0x1p-63, last = (double)(count - 1);
    double guess = (double)(int64_t)(hash >> 1) * density;
    size_t at = (size_t)AS_MIN(guess, last);
    for (int i = 0; i < 3 && sorted[at] != hash; i++) {
        guess = (double)at + 0.5 + (double)(int64_t)((hash >> 1) - (sorted[at] >> 1)) * density;
        at = (size_t)AS_MIN(AS_MAX(guess, 0), last);
    }
    while (at > 0 && sorted[at] > hash)
        at--;
    while (at + 1 < count && sorted[at] < hash)
        at++;
    return sorted[at] == hash ? at : count;
}

static size_t find_value(const struct as_vocabulary *v, struct as_value_key key)
{
    size_t at = find_position(key.exact, v->hashes, v->count);
    if (at == v->count && key.plain != key.exact)
        at = find_position(key.plain, v->hashes, v->count);
    if (at == v->count && v->aliases.count > 0)
        at = find_position(as_aliases_find(&v->aliases, key.plain), v->hashes, v->count);
    return at;
}

uint32_t as_vocabulary_row(const struct as_vocabulary *vocabulary, struct as_value_key key)
{
    if (vocabulary->has_row_ids) {
        const int64_t remainder = (int64_t)key.exact % vocabulary->max_rows;
        return (uint32_t)(remainder < 0 ? remainder + vocabulary->max_rows : remainder);
    }
    if (vocabulary->is_hashed)
        return (uint32_t)((vocabulary->hashes_exact_text ? key.exact : key.plain) %
                          (uint64_t)vocabulary->max_rows);
    return vocabulary->count == 0 ? 0 : (uint32_t)find_value(vocabulary, key);
}

bool as_vocabulary_knows(const struct as_vocabulary *vocabulary, struct as_value_key key)
{
    return vocabulary->is_hashed || as_vocabulary_row(vocabulary, key) < vocabulary->count;
}

bool as_vocabulary_equal(const struct as_vocabulary *a, const struct as_vocabulary *b)
{
    if (a->is_hashed != b->is_hashed || a->has_row_ids != b->has_row_ids ||
        a->hashes_exact_text != b->hashes_exact_text || a->aliases.count != b->aliases.count ||
        as_vocabulary_rows(a) != as_vocabulary_rows(b))
        return false;
    return a->count == 0 || a->hashes == b->hashes ||
           memcmp(a->hashes, b->hashes, a->count * sizeof *a->hashes) == 0;
}
