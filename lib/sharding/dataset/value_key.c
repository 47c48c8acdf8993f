/* Finds the plain form of a value, and keeps the aliases of a mapping. */
#include "sharding/dataset/value_key.h"

#include "core/alloc.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_LENGTH = 40 }; /* of a number that has a plain form, and of that form's digits */

/* The plain form */

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Most values are not numbers, or are plain already. This finds that out with few branches. */
static bool may_be_respelled(const char *text, size_t length)
{
    enum { DIGIT = 1, SYMBOL = 3 };
    static const unsigned char kinds[256] = {
        ['0'] = DIGIT,   ['1'] = DIGIT,   ['2'] = DIGIT,   ['3'] = DIGIT,   ['4'] = DIGIT,
        ['5'] = DIGIT,   ['6'] = DIGIT,   ['7'] = DIGIT,   ['8'] = DIGIT,   ['9'] = DIGIT,
        ['+'] = SYMBOL,  ['-'] = SYMBOL,  ['.'] = SYMBOL,  ['e'] = SYMBOL,  ['E'] = SYMBOL,
        [','] = SYMBOL,  [' '] = SYMBOL,  ['\''] = SYMBOL, [0xc2] = SYMBOL, [0xa0] = SYMBOL,
        [0xe2] = SYMBOL, [0x80] = SYMBOL, [0xaf] = SYMBOL};
    unsigned all = SYMBOL, any = 0;
    for (size_t i = 0; i < length; i++) {
        all &= kinds[(unsigned char)text[i]];
        any |= kinds[(unsigned char)text[i]];
    }
    return (all != 0) & ((any == SYMBOL) | (*text == '0')) & (length <= MAX_LENGTH);
}

/* Reads an exponent of one or two digits, which must end the text. */
static bool read_exponent(const char *at, const char *end, int *exponent)
{
    const int sign = at < end && *at == '-' ? -1 : 1;
    at += at < end && (*at == '-' || *at == '+');
    if (at == end || end - at > 2 || !is_digit(*at) || !is_digit(end[-1]))
        return false;
    *exponent = sign * (end - at == 2 ? 10 * (*at - '0') + end[-1] - '0' : *at - '0');
    return true;
}

/* Skips a thousands separator, if exactly three digits follow it. A point is never one. */
static const char *skip_separator(const char *at, const char *end)
{
    static const char *const separators[] = {",", " ", "'", "\xc2\xa0", "\xe2\x80\xaf"};
    for (size_t i = 0; at < end && !is_digit(*at) && i < AS_COUNT(separators); i++) {
        const size_t length = strlen(separators[i]);
        if ((size_t)(end - at) < length + 3 || memcmp(at, separators[i], length) != 0)
            continue;
        const char *group = at + length;
        if (is_digit(group[0]) && is_digit(group[1]) && is_digit(group[2]) &&
            (group + 3 == end || !is_digit(group[3])))
            return group;
    }
    return at;
}

/* Writes a whole number with the fewest digits. Returns the length, or 0 for any other text. It
 * moves digits and does no arithmetic, so ids of any size stay exact. */
static size_t write_whole_number(const char *at, const char *end, char plain[MAX_LENGTH + 1])
{
    char *const digits = plain + (*at == '-');
    int count = 0, exponent = 0, decimals = 0;
    bool has_digits = false, has_point = false;
    *plain = '-';
    for (at += *at == '-' || *at == '+'; at < end && (is_digit(*at) || (*at == '.' && !has_point));
         at = count > 0 && !has_point ? skip_separator(at + 1, end) : at + 1) {
        has_digits |= *at != '.';
        decimals += has_point;
        has_point |= *at == '.';
        if (*at > '0' || (*at == '0' && count > 0))
            digits[count++] = *at;
    }
    if (!has_digits ||
        (at < end && ((*at != 'e' && *at != 'E') || !read_exponent(at + 1, end, &exponent))))
        return 0;
    if (count == 0) {
        *plain = '0';
        return 1;
    }
    for (exponent -= decimals; exponent < 0 && digits[count - 1] == '0'; exponent++)
        count--;
    if (exponent < 0 || count + exponent > MAX_LENGTH)
        return 0;
    memset(digits + count, '0', (size_t)exponent);
    return (size_t)(digits + count + exponent - plain);
}

/* Strips no-break spaces and then a pair of quotes, which may follow Excel's = or Python's b. */
static void strip(const char **first, const char **end)
{
    while (*end - *first > 2 && memcmp(*first, "\xc2\xa0", 2) == 0)
        *first += 2;
    while (*end - *first > 2 && memcmp(*end - 2, "\xc2\xa0", 2) == 0)
        *end -= 2;
    const char quote = (*end)[-1];
    if (quote != '"' && quote != '\'')
        return;
    const char *open = *first + (**first == '=' || **first == 'b');
    if (*end - open > 2 && *open == quote) {
        *first = open + 1;
        --*end;
    }
}

struct as_value_key as_value_key(const char *text, size_t length)
{
    struct as_value_key key = as_value_key_of_hash(as_hash_bytes(text, length));
    const char *first = text, *end = text + length;
    char plain[MAX_LENGTH + 1];
    if (length == 0)
        return key;
    strip(&first, &end);
    const size_t stripped = (size_t)(end - first),
                 digits =
                     may_be_respelled(first, stripped) ? write_whole_number(first, end, plain) : 0;
    if (digits > 0)
        key.plain = as_hash_bytes(plain, digits);
    else if (stripped < length)
        key.plain = as_hash_bytes(first, stripped);
    if (digits > 0 && length == digits + 2 && memcmp(text + digits, ".0", 2) == 0)
        key.stored = key.plain;
    return key;
}

/* Aliases */

bool as_aliases_add(struct as_aliases *aliases, struct as_value_key key, struct as_error *err)
{
    if (key.stored == key.plain)
        return true;
    if (!AS_GROW(aliases->items, aliases->capacity, aliases->count + 1, err))
        return false;
    aliases->items[aliases->count++] = (struct as_alias){.plain = key.plain, .stored = key.stored};
    return true;
}

static int compare_plain(const void *a, const void *b)
{
    return AS_COMPARE(((const struct as_alias *)a)->plain, ((const struct as_alias *)b)->plain);
}

/* Of the values with one plain form, the one with the least hash is kept. */
void as_aliases_sort(struct as_aliases *aliases)
{
    if (aliases->count == 0)
        return;
    struct as_alias *kept = aliases->items;
    qsort(aliases->items, aliases->count, sizeof *kept, compare_plain);
    for (const struct as_alias *a = kept + 1; a < aliases->items + aliases->count; a++) {
        if (a->plain != kept->plain)
            *++kept = *a;
        kept->stored = AS_MIN(kept->stored, a->stored);
    }
    aliases->count = (size_t)(kept + 1 - aliases->items);
}

uint64_t as_aliases_find(const struct as_aliases *aliases, uint64_t plain)
{
    const struct as_alias key = {.plain = plain},
                          *found = aliases->count > 0
                                       ? bsearch(&key, aliases->items, aliases->count, sizeof key,
                                                 compare_plain)
                                       : NULL;
    return found ? found->stored : plain;
}

bool as_aliases_save(const struct as_aliases *aliases, struct as_safetensors_writer *writer,
                     const char *name, struct as_error *err)
{
    const struct as_tensor pairs = {.name = name,
                                    .dtype = AS_U64,
                                    .rank = 2,
                                    .shape = {(int64_t)aliases->count, 2},
                                    .data = aliases->items};
    return aliases->count == 0 || as_safetensors_add(writer, &pairs, err);
}

bool as_aliases_load(struct as_aliases *aliases, const struct as_safetensors *file,
                     const char *name, struct as_error *err)
{
    const struct as_tensor *pairs = as_safetensors_get(file, name, AS_U64, 2, err);
    if (!pairs)
        return false;
    *aliases = (struct as_aliases){.items = (struct as_alias *)pairs->data,
                                   .count = (size_t)pairs->shape[0]};
    return pairs->shape[1] == 2 ||
           as_fail(err, AS_BAD_INPUT, "tensor %s does not hold pairs", name);
}
