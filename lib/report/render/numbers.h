/* How the report words its numbers. Each gives a dash for NaN. */
#ifndef AS_REPORT_RENDER_NUMBERS_H
#define AS_REPORT_RENDER_NUMBERS_H

#include "core/number.h"

/* About three digits, as suits times and rates. */
struct as_numeral as_format_brief(double value);
/* About five, as suits a loss or a metric, which moves little or else runs away. */
struct as_numeral as_format_precise(double value);
/* Three digits however small it is, as suits a relative volume or error. */
struct as_numeral as_share(double value);
/* With a unit or a mark right behind it: 1.25x. */
struct as_numeral as_format_fixed(double value, int decimals, const char *ending);
/* With its sign, and as fine as as_format_precise. */
struct as_numeral as_format_signed(double value);
struct as_numeral as_format_percent(double part, double whole); /* 12% */
struct as_numeral as_format_signed_percent(double error);             /* +1.2% */
struct as_numeral as_format_scientific(double value);              /* 1.25e-04 */
struct as_numeral as_format_us_as_ms(double us);
struct as_numeral as_format_size(double bytes);
/* Here the dash is for a negative one. */
struct as_numeral as_format_count(int64_t value);

#endif
