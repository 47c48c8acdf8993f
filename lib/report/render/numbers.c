/* Formats the numbers in tables, notes and charts. */
#include "report/render/numbers.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#define MAX_PERCENT 1e9

static const struct as_numstr dash = {"-"};

static AS_PRINTF(2) struct as_numstr format_or_dash(double value, const char *format, ...)
{
    struct as_numstr numeral = dash;
    va_list arguments;
    va_start(arguments, format);
    if (!isnan(value))
        vsnprintf(numeral.text, sizeof numeral.text, format, arguments);
    va_end(arguments);
    return numeral;
}

struct as_numstr as_format_brief(double value)
{
    const int decimals = value >= 100    ? 0
                         : value >= 10   ? 1
                         : value >= 1    ? 2
                         : value >= 0.01 ? 3
                                         : 4;
    return as_format_fixed(value, decimals, "");
}

struct as_numstr as_format_precise(double value)
{
    const bool fits_four_decimals = value == 0 || (fabs(value) >= 0.01 && fabs(value) < 100);
    return fits_four_decimals ? as_format_fixed(value, 4, "") : as_format_scientific(value);
}

struct as_numstr as_format_ratio(double value)
{
    return format_or_dash(value, value == 0 || value >= 99 ? "%.3g" : "%#.3g", value);
}

struct as_numstr as_format_fixed(double value, int decimals, const char *suffix)
{
    return format_or_dash(value, "%.*f%s", decimals, value, suffix);
}

struct as_numstr as_format_signed(double value)
{
    return format_or_dash(value, fabs(value) < 100 ? "%+.4f" : "%+.2e", value);
}

struct as_numstr as_format_percent(double part, double whole)
{
    return format_or_dash(whole > 0 ? part : NAN, "%.0f%%", fmin(100 * part / whole, MAX_PERCENT));
}

struct as_numstr as_format_signed_percent(double error)
{
    return format_or_dash(error, "%+.1f%%", fmin(100 * error, MAX_PERCENT));
}

struct as_numstr as_format_scientific(double value)
{
    return format_or_dash(value, "%.2e", value);
}

struct as_numstr as_format_us_as_ms(double us)
{
    return as_format_brief(us / 1e3);
}

struct as_numstr as_format_size(double bytes)
{
    return isnan(bytes) ? dash : as_bytes(bytes);
}

struct as_numstr as_format_count(int64_t value)
{
    return value < 0 ? dash : as_real((double)value);
}
