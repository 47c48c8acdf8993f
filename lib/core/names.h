/* Matches the names that users type: choices, lists, typos and duplicates. A list of choices ends
 * with NULL. */
#ifndef AS_CORE_NAMES_H
#define AS_CORE_NAMES_H

#include "core/alloc.h"
#include "core/strbuf.h"

/* Compares two names, treating - and _ as equal. */
bool as_name_equal(const char *a, const char *b);

/* Whether the list, which may be NULL, has a name that is equal in that sense. */
bool as_name_is_among(const char *name, const char *const *names);

/* The edit distance between `typed` and `name`, or -1 if it is too large for "did you mean". A
 * prefix of three or more characters counts as 2. */
int as_name_distance(const char *typed, const char *name);

/* Appends "a, b or c". */
void as_list_choices(const char *const *choices, struct as_strbuf *out);

/* Finds `text` among the choices. The error message starts with `what` and lists them. */
bool as_parse_choice(const char *text, const char *what, const char *const *choices, int *index,
                     struct as_error *err);

/* Sorts the names, and returns one that appears twice, or NULL. */
const char *as_names_duplicate(const char **names, size_t count);

struct as_list {
    char **items;
    size_t count;
};

/* Splits "a, b,c" at its commas. An empty item is an error. */
bool as_parse_list(const char *text, const char *what, struct as_mem_arena *arena,
                   struct as_list *list, struct as_error *err);

/* Parses --label for `count` algorithms. There are no labels if `text` is NULL, and otherwise one
 * for each algorithm. A single label may contain commas. */
bool as_parse_labels(const char *text, size_t count, struct as_mem_arena *arena,
                     struct as_list *labels, struct as_error *err);

/* Drops white space from both ends, in place. */
char *as_trim(char *text);

#endif
