/* Parses names, numbers, times and booleans in cells, in any letter case and regional notation. */
#include "formats/csv_cells.h"

#include "core/number.h"
#include "core/strbuf.h"
#include "core/utf8.h"

#include <ctype.h>
#include <float.h>
#include <locale.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <wctype.h>

#define DIGITS "0123456789"

/* Names */

static locale_t unicode; /* stays zero on a system with no such locale */

static void load_unicode(void)
{
    unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

/* Consumes one character, and returns it in lower case. */
static int next_folded(const char **text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const unsigned char lead = (unsigned char)*(*text)++;
    if (lead < 0x80)
        return tolower(lead);
    const size_t size = as_utf8_char(*text - 1, strnlen(*text - 1, 4));
    if (size == 0)
        return -lead;
    wint_t code = lead & (0x7fU >> size);
    for (size_t i = 1; i < size; i++)
        code = code << 6 | ((unsigned char)*(*text)++ & 0x3fU);
    pthread_once(&once, load_unicode);
    /* Go through upper case, because some letters, such as sigma, have two lower-case forms. */
    return (int)(unicode ? towlower_l(towupper_l(code, unicode), unicode) : code);
}

int as_utf8_casecmp(const char *a, const char *b)
{
    for (;;) {
        const int x = next_folded(&a), y = next_folded(&b);
        if (x != y || x == 0)
            return x - y;
    }
}

static enum as_column_type type_named(const char *suffix)
{
    static const char *const suffixes[] = {[AS_TOKEN] = ":token",
                                           [AS_TOKEN_SEQ] = ":token_seq",
                                           [AS_FLOAT] = ":float",
                                           [AS_FLOAT_SEQ] = ":float_seq"};
    enum as_column_type type = AS_FLOAT_SEQ;
    while (type != AS_UNTYPED && strcasecmp(suffix, suffixes[type]) != 0)
        type--;
    return type;
}

enum as_column_type as_column_type(const char *name)
{
    const char *colon = strrchr(name, ':');
    return colon ? type_named(colon) : AS_UNTYPED;
}

static const char *skip_punctuation(const char *text)
{
    for (; *text && (unsigned char)*text < 0x80 && !isalnum((unsigned char)*text); text++)
        if (*text == ':' && type_named(text) != AS_UNTYPED)
            return "";
    return text;
}

bool as_column_name_equal(const char *a, const char *b)
{
    for (;;) {
        a = skip_punctuation(a);
        b = skip_punctuation(b);
        const int x = next_folded(&a), y = next_folded(&b);
        if (x != y || x == 0)
            return x == y;
    }
}

bool as_column_name_in(const char *name, const char *const *names)
{
    while (*names && !as_column_name_equal(name, *names))
        names++;
    return *names != NULL;
}

/* Numbers */

/* If the cell starts with one to three digits that could precede a thousands separator, returns the
 * text after them. Otherwise returns NULL. */
static const char *after_first_group(const char *cell)
{
    cell += *cell == '-' || *cell == '+';
    const size_t digits = strspn(cell, DIGITS);
    return digits >= 1 && digits <= 3 && *cell != '0' ? cell + digits : NULL;
}

static bool is_group(const char *text, const char *separator)
{
    const size_t length = strlen(separator);
    return strncmp(text, separator, length) == 0 && strspn(text + length, DIGITS) == 3;
}

/* Whether the cell is like 1,234 or 1.234, where `mark` could separate thousands or decimals. */
static bool is_ambiguous(const char *cell, const char *mark)
{
    const char *rest = after_first_group(cell);
    return rest && is_group(rest, mark) && rest[4] == '\0';
}

/* Returns the thousands separator that a number uses, or NULL. A single point is a decimal point,
 * and so is a single comma before an exponent. */
static const char *find_separator(const char *cell)
{
    static const char *const separators[] = {
        ",", ".", " ", "_", "'", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x99",
    };
    const char *rest = after_first_group(cell);
    if (!rest)
        return NULL;
    const bool may_be_decimal_mark = *rest == '.' || (*rest == ',' && strpbrk(rest, "eE"));
    if (may_be_decimal_mark && !strpbrk(rest + 1, ".,"))
        return NULL;
    for (size_t i = 0; i < AS_COUNT(separators); i++)
        if (is_group(rest, separators[i]))
            return separators[i];
    return NULL;
}

/* Rewrites a number in C's notation. Where an integer is expected, 1,234 means 1234 and 1.234 is
 * ambiguous. Where a real number is expected, 1.234 is a decimal and 1,234 is ambiguous. */
static bool normalize_number(const char *cell, const char *what, bool is_integer, char plain[64],
                             struct as_error *err)
{
    if (is_ambiguous(cell, is_integer ? "." : ","))
        return as_fail(err, AS_BAD_INPUT,
                       "%s is \"%s\", in which the mark may separate thousands or decimals; write "
                       "it like 1234 or 1234.5",
                       what, cell);
    if (strlen(cell) >= 64)
        return as_fail(err, AS_BAD_INPUT, "%s is \"%.60s...\", which is too long for a number",
                       what, cell);
    const char *separator = find_separator(cell), *rest = cell;
    char *end = plain;
    if (separator) {
        rest = after_first_group(cell);
        end = mempcpy(end, cell, (size_t)(rest - cell));
        for (; is_group(rest, separator); rest += 3) {
            rest += strlen(separator);
            end = mempcpy(end, rest, 3);
        }
    }
    const bool is_stray = separator && strstr(rest, separator);
    for (; *rest; rest++)
        *end++ = (char)(*rest == ',' ? '.' : *rest);
    *end = '\0';
    if (is_stray)
        return as_fail(err, AS_BAD_INPUT,
                       "%s is \"%s\", whose digits are not in threes; write it like 1234.5", what,
                       cell);
    if (!as_is_number(plain)) /* let the message quote what was typed */
        snprintf(plain, 64, "%s", cell);
    return true;
}

bool as_cell_int(const char *cell, const char *what, int64_t min, int64_t max, int64_t *out,
                 struct as_error *err)
{
    char plain[64];
    return normalize_number(cell, what, true, plain, err) &&
           as_parse_int(plain, what, min, max, out, err);
}

/* The fast path. Nearly every number in a log is a few digits, perhaps with a sign and a point. Up
 * to 15 digits and their power of ten are exact as doubles, so one division rounds as strtod
 * would. */
static bool parse_short_decimal(const char *cell, double *value)
{
    int64_t mantissa = 0, scale = 1;
    int digits = 0;
    bool past_point = false;
    for (const char *c = cell + (*cell == '-'); *c; c++) {
        if (*c == '.' && !past_point) {
            past_point = true;
            continue;
        }
        if (*c < '0' || *c > '9' || ++digits > 15)
            return false;
        mantissa = 10 * mantissa + (*c - '0');
        scale *= past_point ? 10 : 1;
    }
    *value = (*cell == '-' ? -1.0 : 1.0) * (double)mantissa / (double)scale;
    return digits > 0;
}

bool as_cell_real(const char *cell, const char *what, double min, double max, double *out,
                  struct as_error *err)
{
    char plain[64];
    double value;
    if (parse_short_decimal(cell, &value))
        return as_check_real(value, what, min, max, out, err);
    return normalize_number(cell, what, false, plain, err) &&
           as_parse_real(plain, what, min, max, out, err);
}

bool as_cell_bool(const char *cell, const char *what, bool *out, struct as_error *err)
{
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes"};
    double value;
    for (size_t i = 0; i < AS_COUNT(words); i++) {
        *out = i % 2;
        if (as_utf8_casecmp(cell, words[i]) == 0)
            return true;
    }
    if (!as_cell_real(cell, what, 0, 1, &value, err) || (value != 0 && value != 1))
        return as_fail(err, AS_BAD_INPUT,
                       "%.80s is \"%.60s\"; it must be 0 or 1, false or true, or no or yes", what,
                       cell);
    *out = value == 1;
    return true;
}

/* Times */

/* Returns the text after a date, or NULL. */
static const char *parse_date(const char *cell, struct tm *time)
{
    static const char *const formats[] = {"%Y-%m-%d", "%Y/%m/%d",  "%d.%m.%Y", "%d %b %Y",
                                          "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"};
    for (size_t i = 0; i < AS_COUNT(formats); i++) {
        const char *rest = strptime(cell, formats[i], time);
        if (rest && time->tm_year + 1900 >= 1000) /* %Y also takes the 01 of 01/02/03 */
            return rest;
    }
    return NULL;
}

static bool parse_date_and_time(const char *cell, double *out)
{
    struct tm time = {0};
    double seconds = 0;
    const char *rest = parse_date(cell, &time), *after;
    if (!rest)
        return false;
    if (*rest && (after = strptime(rest + (*rest == 'T'), "%H:%M", &time))) {
        char *end = (char *)after;
        if (*after == ':' && isdigit((unsigned char)after[1]))
            seconds = strtod(after + 1, &end);
        rest = end + strspn(end, " ");
        if (strcmp(rest, "UTC") == 0 || strcmp(rest, "GMT") == 0)
            rest = "";
        else if (*rest)
            rest = strptime(rest, "%z", &time);
    }
    const long zone = time.tm_gmtoff;
    *out = (double)(timegm(&time) - zone) + seconds;
    return rest && *rest == '\0' && seconds < 61;
}

bool as_cell_time(const char *cell, const char *what, double *out, struct as_error *err)
{
    return parse_short_decimal(cell, out) || parse_date_and_time(cell, out) ||
           as_cell_real(cell, what, -DBL_MAX, DBL_MAX, out, err) ||
           as_fail(err, AS_BAD_INPUT,
                   "%s is \"%.60s\"; it must be a number, or be written like 2024-01-31 or "
                   "2024-01-31 18:30:00",
                   what, cell);
}

/* Columns of numbers */

enum number_style { SMALL_INTEGER = 1, LIKE_THOUSANDS = 2, DECIMAL_COMMA = 4, OTHER_STYLE = 8 };

static enum number_style style_of(const char *cell)
{
    const char *digits = cell + (*cell == '-'), *rest = digits;
    while (isdigit((unsigned char)*rest))
        rest++;
    if (*rest == '\0')
        return rest - digits <= 3 ? SMALL_INTEGER : OTHER_STYLE;
    if (is_ambiguous(cell, "."))
        return LIKE_THOUSANDS;
    const char *comma = strchr(rest, ',');
    return comma && !strpbrk(comma + 1, ".,") ? DECIMAL_COMMA : OTHER_STYLE;
}

void as_number_styles_add(struct as_number_styles *styles, const char *cell, int64_t line)
{
    if (*cell == '\0' || *cell > '9') /* missing */
        return;
    const enum number_style style = style_of(cell);
    if (style == LIKE_THOUSANDS && !(styles->seen & LIKE_THOUSANDS)) {
        styles->line = line;
        snprintf(styles->text, sizeof styles->text, "%.8s", cell);
    }
    styles->seen |= style;
}

bool as_number_styles_check(const struct as_number_styles *styles, const char *file,
                            const char *what, const struct as_observer *observer,
                            struct as_error *err)
{
    if (styles->seen & LIKE_THOUSANDS && styles->seen & DECIMAL_COMMA)
        return as_fail(err, AS_BAD_INPUT,
                       "%s:%" PRId64 ": %.80s is \"%s\" in a column with decimal commas, so the "
                       "point may separate thousands or decimals; remove it, or write a comma",
                       file, styles->line, what, styles->text);
    if (styles->seen == (SMALL_INTEGER | LIKE_THOUSANDS))
        as_warn(observer,
                "%s:%" PRId64 ": column %.80s has numbers like %s among whole ones, and they are "
                "read as decimals; if the points separate thousands, remove them",
                file, styles->line, what, styles->text);
    return true;
}
