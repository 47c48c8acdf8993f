/* The rule that maps a log column's values to rows. A value is known by as_hash_bytes of its text.
 *
 * While the distinct values fit under the cap, the rule is "vocabulary": a value's row is its
 * hash's rank among the column's, and one more row at the end serves values never seen. Ranking by
 * hash scatters the hot rows, and lets a reader search the stored list where it lies. Past the cap
 * the list is dropped, and the rule is "hash": the hash modulo the cap. */
#ifndef AS_SHARDING_DATASET_VOCABULARY_H
#define AS_SHARDING_DATASET_VOCABULARY_H

#include "core/error.h"

#define AS_VOCABULARY_KIND "autoshard-vocabulary"
#define AS_VOCABULARY_VERSION 1

/* Begin it; add every value; seal it; then ask for rows. */
struct as_vocabulary {
    int64_t cap;
    bool is_hashed;
    uint64_t *hashes; /* an open hash table; once sealed, the sorted list */
    size_t count, slots;
};

/* A cap of 0 is none but the most rows that ids reach. */
struct as_vocabulary as_vocabulary_init(int64_t cap);
bool as_vocabulary_add(struct as_vocabulary *vocabulary, uint64_t hash, struct as_error *err);
void as_vocabulary_freeze(struct as_vocabulary *vocabulary);
void as_vocabulary_free(struct as_vocabulary *vocabulary);

int64_t as_vocabulary_rows(const struct as_vocabulary *vocabulary);
uint32_t as_vocabulary_row(const struct as_vocabulary *vocabulary, uint64_t hash);
/* Whether two sealed ones give every value the same row. */
bool as_vocabulary_equal(const struct as_vocabulary *a, const struct as_vocabulary *b);

#endif
