/* Maps a log column's values to embedding rows. A value is identified by its as_value_key.
 *
 * While the distinct values fit in max_rows, the rule is "vocabulary": a value's row is the rank of
 * its hash among the column's, and one extra row at the end serves out-of-vocabulary values.
 * Ranking by hash scatters the hot rows, and lets a reader search the stored list in place. Beyond
 * max_rows the list is dropped, and the rule is "hash": row = hash % max_rows. That hash is of the
 * value's plain form, since nothing is left to tell its spellings apart.
 *
 * A column of row numbers has the rule "row". A value is then identified by the integer itself,
 * which takes the place of its hash, and its row is that modulo max_rows, as in Python. */
#ifndef AS_SHARDING_DATASET_VOCABULARY_H
#define AS_SHARDING_DATASET_VOCABULARY_H

#include "sharding/dataset/value_key.h"

#define AS_VOCABULARY_KIND "autoshard-vocabulary"
#define AS_VOCABULARY_VERSION 1

/* Initialize it, add every value, freeze it, and then look up rows. */
struct as_vocabulary {
    int64_t max_rows;
    bool is_hashed;         /* the rule is "hash" or "row" */
    bool has_row_ids;       /* the rule is "row" */
    bool hashes_exact_text; /* in a stored "hash" rule that does not say "plain" */
    uint64_t *hashes;       /* an open-addressing hash table; once frozen, a sorted list */
    size_t count, slots;
    struct as_aliases aliases;
};

/* A max_rows of 0 means AS_BAGS_MAX_ROWS, the most that 32-bit ids can address. */
struct as_vocabulary as_vocabulary_init(int64_t max_rows);
/* One that has the rule "row" or else "hash" from the start. */
struct as_vocabulary as_vocabulary_modulo(int64_t rows, bool has_row_ids);
bool as_vocabulary_add(struct as_vocabulary *vocabulary, struct as_value_key key,
                       struct as_error *err);
void as_vocabulary_freeze(struct as_vocabulary *vocabulary);
void as_vocabulary_free(struct as_vocabulary *vocabulary);

int64_t as_vocabulary_rows(const struct as_vocabulary *vocabulary);
uint32_t as_vocabulary_row(const struct as_vocabulary *vocabulary, struct as_value_key key);
/* False only if the value gets the out-of-vocabulary row. */
bool as_vocabulary_knows(const struct as_vocabulary *vocabulary, struct as_value_key key);
/* Whether two frozen vocabularies map every value to the same row. */
bool as_vocabulary_equal(const struct as_vocabulary *a, const struct as_vocabulary *b);

#endif
