/* Reading JSON: cJSON behind the checks that it lacks. */
#ifndef AS_CORE_JSON_H
#define AS_CORE_JSON_H

#include "core/alloc.h"

#include <cjson/cJSON.h>

/* Parses exactly one strict JSON value: valid UTF-8, no lax numbers, no key twice in an object.
 * After a failure, *lines_before is how many lines lie above the fault. Free with cJSON_Delete. */
cJSON *as_json_parse(const char *text, size_t length, int64_t *lines_before, struct as_error *err);

static inline bool as_json_is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

/* Where the string whose opening quote is at `at` ends: just past its closing quote. */
size_t as_json_skip_string(const char *text, size_t length, size_t at);

/* Where the member or array item that starts at `at` ends: at its comma, or at `length`. The text
 * is valid JSON, and a string. */
size_t as_json_item_end(const char *text, size_t length, size_t at);

/* A member, or NULL if it is absent or null or `object` is no object. */
const cJSON *as_json_get(const cJSON *object, const char *key);
bool as_json_require(const cJSON *object, const char *key, struct as_error *err);

/* Unchecked: a member that is no string counts as absent. The string is borrowed. */
const char *as_json_string_or(const cJSON *object, const char *key, const char *otherwise);
bool as_json_string_is(const cJSON *object, const char *key, const char *value);

/* "`what` is <what it holds>; it must be `expected`". */
void as_json_mismatch(const cJSON *item, const char *what, const char *expected,
                      struct as_error *err);

/* Checked values. */
bool as_json_to_int(const cJSON *item, const char *what, int64_t min, int64_t max, int64_t *out,
                    struct as_error *err);
bool as_json_to_real(const cJSON *item, const char *what, double min, double max, double *out,
                     struct as_error *err);
bool as_json_to_choice(const cJSON *item, const char *what, const char *const *choices, int *out,
                       struct as_error *err);
bool as_json_is_object(const cJSON *item, const char *what, struct as_error *err);
/* Each item of an array, which may be NULL. as_json_array makes sure that `out` has room. */
bool as_json_to_ints(const cJSON *array, const char *what, int64_t min, int64_t max, int64_t *out,
                     struct as_error *err);
bool as_json_to_reals(const cJSON *array, const char *what, double min, double max, double *out,
                      struct as_error *err);

/* Checked members. An absent or null one leaves *out, the default, as it is. Strings and arrays
 * are borrowed from the object. */
bool as_json_int(const cJSON *object, const char *key, int64_t min, int64_t max, int64_t *out,
                 struct as_error *err);
bool as_json_real(const cJSON *object, const char *key, double min, double max, double *out,
                  struct as_error *err);
bool as_json_bool(const cJSON *object, const char *key, bool *out, struct as_error *err);
bool as_json_string(const cJSON *object, const char *key, const char **out, struct as_error *err);
bool as_json_choice(const cJSON *object, const char *key, const char *const *choices, int *out,
                    struct as_error *err);
/* This string is copied into the pool. */
bool as_json_copy_string(const cJSON *object, const char *key, struct as_mem_arena *pool,
                         const char **out, struct as_error *err);
/* With `length` 0 or more, the array must have that many items. */
bool as_json_array(const cJSON *object, const char *key, int64_t length, const cJSON **out,
                   struct as_error *err);

/* Refuses a key that is not among `known`, which ends with NULL. What is no object passes. */
bool as_json_check_keys(const cJSON *object, const char *const *known, struct as_error *err);

/* Refuses an object whose "format" is later than `known`. */
bool as_json_check_format(const cJSON *object, int64_t known, struct as_error *err);

/* A file that holds one such object. Messages name the file. */
cJSON *as_json_load(const char *path, int64_t known, struct as_error *err);

#endif
