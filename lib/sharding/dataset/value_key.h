/* Identifies a categorical value or an id by hashes of its text, in a way that survives the tools
 * that rewrite a file: pandas turns 12 into 12.0, R turns 100000 into 1e+05, and a spreadsheet
 * turns 007 into 7.
 *
 * A value's plain form has no quotes around it, and writes a whole number with the fewest digits. A
 * mapping still keeps 007 and 7 apart if its own file has both. It looks for the exact text, then
 * for the plain form, and then for another value with that plain form, which it calls an alias. */
#ifndef AS_SHARDING_DATASET_VALUE_KEY_H
#define AS_SHARDING_DATASET_VALUE_KEY_H

#include "formats/safetensors.h"

struct as_value_key {
    uint64_t exact, plain; /* as_hash_bytes of the text, and of its plain form */
    uint64_t stored; /* what a new mapping holds: `plain` for a text like 12.0, else `exact` */
};

struct as_value_key as_value_key(const char *text, size_t length);

static inline struct as_value_key as_value_key_of_hash(uint64_t hash)
{
    return (struct as_value_key){.exact = hash, .plain = hash, .stored = hash};
}

/* The values of a mapping that are not in their plain form. Zero-initialize it, add each distinct
 * value, and sort it before finding or saving. */
struct as_aliases {
    struct as_alias {
        uint64_t plain, stored;
    } * items;
    size_t count, capacity;
};

bool as_aliases_add(struct as_aliases *aliases, struct as_value_key key, struct as_error *err);
void as_aliases_sort(struct as_aliases *aliases);
/* Returns the hash of the value that has this plain form, or else `plain` itself. */
uint64_t as_aliases_find(const struct as_aliases *aliases, uint64_t plain);

/* Writes a tensor of pairs, unless there are none. */
bool as_aliases_save(const struct as_aliases *aliases, struct as_safetensors_writer *writer,
                     const char *name, struct as_error *err);
/* The aliases point into the file. */
bool as_aliases_load(struct as_aliases *aliases, const struct as_safetensors *file,
                     const char *name, struct as_error *err);

#endif
