#include "report/render/numbers.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#define MOST_PERCENT 1e9

static const struct as_numeral dash = {"-"};

static AS_PRINTF(2) struct as_numeral unless_nan(double value, const char *format, ...)
{
    struct as_numeral figure = dash;
    va_list arguments;
    va_start(arguments, format);
    if (!isnan(value))
        vsnprintf(figure.text, sizeof figure.text, format, arguments);
    va_end(arguments);
    return figure;
}

struct as_numeral as_format_brief(double value)
{
    const int decimals = value >= 100    ? 0
                         : value >= 10   ? 1
                         : value >= 1    ? 2
                         : value >= 0.01 ? 3
                                         : 4;
    return as_format_fixed(value, decimals, "");
}

struct as_numeral as_format_precise(double value)
{
    const bool is_modest = value == 0 || (fabs(value) >= 0.01 && fabs(value) < 100);
    return is_modest ? as_format_fixed(value, 4, "") : as_format_scientific(value);
}

struct as_numeral as_share(double value)
{
    return unless_nan(value, value == 0 || value >= 99 ? "%.3g" : "%#.3g", value);
}

struct as_numeral as_format_fixed(double value, int decimals, const char *ending)
{
    return unless_nan(value, "%.*f%s", decimals, value, ending);
}

struct as_numeral as_format_signed(double value)
{
    return unless_nan(value, fabs(value) < 100 ? "%+.4f" : "%+.2e", value);
}

struct as_numeral as_format_percent(double part, double whole)
{
    return unless_nan(whole > 0 ? part : NAN, "%.0f%%", fmin(100 * part / whole, MOST_PERCENT));
}

struct as_numeral as_format_signed_percent(double error)
{
    return unless_nan(error, "%+.1f%%", fmin(100 * error, MOST_PERCENT));
}

struct as_numeral as_format_scientific(double value)
{
    return unless_nan(value, "%.2e", value);
}

struct as_numeral as_format_us_as_ms(double us)
{
    return as_format_brief(us / 1e3);
}

struct as_numeral as_format_size(double bytes)
{
    return isnan(bytes) ? dash : as_bytes(bytes);
}

struct as_numeral as_format_count(int64_t value)
{
    return value < 0 ? dash : as_real((double)value);
}
