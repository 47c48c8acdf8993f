/* Matching the names that people type: choices, lists, near misses and repeats. A list of choices
 * ends with NULL. */
#ifndef AS_CORE_NAMES_H
#define AS_CORE_NAMES_H

#include "core/alloc.h"
#include "core/strbuf.h"

/* Equality in which - and _ are alike. */
bool as_name_equal(const char *a, const char *b);

/* Whether a list, which may be NULL, has a name that is equal in that way. */
bool as_name_is_among(const char *name, const char *const *names);

/* Whether `typed` is one or two slips of the hand away from `name`. Returns the number of slips,
 * or -1 if it is too far for "did you mean". */
int as_name_distance(const char *typed, const char *name);

/* Appends "a, b or c". */
void as_list_choices(const char *const *choices, struct as_strbuf *out);

/* Finds `text` among the choices. The message for a miss starts with `what` and lists them. */
bool as_parse_choice(const char *text, const char *what, const char *const *choices, int *index,
                     struct as_error *err);

/* Sorts the names, and returns one that stands twice, or NULL. */
const char *as_names_duplicate(const char **names, size_t count);

struct as_list {
    char **items;
    size_t count;
};

/* Cuts "a, b,c" at its commas. An empty item is an error. */
bool as_parse_list(const char *text, const char *what, struct as_mem_arena *pool, struct as_list *list,
                   struct as_error *err);

/* --label, for `count` algorithms: none if `text` is NULL, and else one for each. A lone label may
 * hold commas. */
bool as_parse_labels(const char *text, size_t count, struct as_mem_arena *pool, struct as_list *labels,
                     struct as_error *err);

/* Drops white space from both ends, in place. */
char *as_trim(char *text);

#endif
