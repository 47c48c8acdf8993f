/* Converts integers, reals and byte sizes to and from text. */
#include "core/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* strtod without its hexadecimal, infinite and NaN forms. Returns the rest, or NULL. */
static const char *scan_decimal(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    size_t length = (size_t)(end - text);
    return length > 0 && strspn(text, "0123456789+-.eE") >= length ? end : NULL;
}

bool as_is_number(const char *text)
{
    double value;
    const char *rest = scan_decimal(text, &value);
    return rest && *rest == '\0';
}

static bool parse_decimal(const char *text, const char *what, double *value, struct as_error *err)
{
    const char *rest = scan_decimal(text, value);
    if (rest && *rest == '\0')
        return true;
    if (*text == '\0')
        return as_fail(err, AS_BAD_INPUT, "%s is empty; it must be a number", what);
    return as_fail(err, AS_BAD_INPUT, "%s is \"%.60s\", which is not a number%s", what, text,
                   rest ? "; write it like 1234.5, with a point and no separators" : "");
}

bool as_check_real(double value, const char *what, double min, double max, double *out,
                   struct as_error *err)
{
    if (!(value >= min))
        return as_fail(err, AS_BAD_INPUT, "%s is %s; it must be at least %s", what,
                       as_real(value).text, as_real(min).text);
    if (value > max)
        return as_fail(err, AS_BAD_INPUT, "%s is %s; it must be at most %s", what,
                       as_real(value).text, as_real(max).text);
    *out = value;
    return true;
}

bool as_check_int(double value, const char *what, int64_t min, int64_t max, int64_t *out,
                  struct as_error *err)
{
    if (!as_check_real(value, what, (double)min, (double)max, &value, err))
        return false;
    if (value != floor(value))
        return as_fail(err, AS_BAD_INPUT, "%s is %s; it must be a whole number", what,
                       as_real(value).text);
    *out = (int64_t)value;
    return true;
}

bool as_parse_real(const char *text, const char *what, double min, double max, double *out,
                   struct as_error *err)
{
    double value;
    return parse_decimal(text, what, &value, err) && as_check_real(value, what, min, max, out, err);
}

bool as_parse_int(const char *text, const char *what, int64_t min, int64_t max, int64_t *out,
                  struct as_error *err)
{
    double value;
    return parse_decimal(text, what, &value, err) && as_check_int(value, what, min, max, out, err);
}

bool as_parse_bytes(const char *text, const char *what, int64_t *out, struct as_error *err)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {
        {"", 0x1p30},  {"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},
        {"TB", 1e12},  {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40},
        {"K", 0x1p10}, {"M", 0x1p20},   {"G", 0x1p30},   {"T", 0x1p40},
    };
    double value;
    const char *unit = scan_decimal(text, &value);
    for (size_t i = 0; unit && i < AS_COUNT(units); i++) {
        if (strcasecmp(unit + strspn(unit, " "), units[i].name) != 0)
            continue;
        /* The extra ulp keeps 4.1MB from landing one byte short of 4,100,000. */
        double bytes = floor(value * units[i].bytes * (1 + 0x1p-52));
        if (bytes < 1 || bytes > (double)AS_MAX_EXACT)
            return as_fail(err, AS_BAD_INPUT,
                           "%s is %.60s; it must be from 1 byte to under 8192 TiB (a bare number "
                           "means GiB)",
                           what, text);
        *out = (int64_t)bytes;
        return true;
    }
    return as_fail(err, AS_BAD_INPUT,
                   "%s is \"%.60s\"; give GiB (7, 0.5) or a unit (400MB, 80GiB, 123B)", what, text);
}

struct as_numstr as_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < AS_COUNT(units); unit++)
        bytes /= 1024;
    struct as_numstr out;
    snprintf(out.text, sizeof out.text, "%.4g %s", bytes, units[unit]);
    return out;
}

struct as_numstr as_real(double value)
{
    struct as_numstr out;
    if (fabs(value) <= 0x1p53 && value == floor(value)) {
        snprintf(out.text, sizeof out.text, "%" PRId64, (int64_t)value);
        return out;
    }
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(out.text, sizeof out.text, "%.*g", digits, value);
        if (strtod(out.text, NULL) == value)
            break;
    }
    return out;
}

struct as_numstr as_hex(uint64_t value)
{
    struct as_numstr out;
    snprintf(out.text, sizeof out.text, "%016" PRIx64, value);
    return out;
}
