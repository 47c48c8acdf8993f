/* The report's number formats. Each formats NaN as a dash. */
#ifndef AS_REPORT_RENDER_NUMBERS_H
#define AS_REPORT_RENDER_NUMBERS_H

#include "core/number.h"

/* About three significant digits, for times and rates. */
struct as_numstr as_format_brief(double value);
/* Four decimals, or scientific notation outside [0.01, 100). This suits losses and evaluation
 * metrics, which either change little or diverge. */
struct as_numstr as_format_precise(double value);
/* Three significant digits at any magnitude, for relative volumes and errors. */
struct as_numstr as_format_ratio(double value);

struct as_numstr as_format_fixed(double value, int decimals, const char *suffix); /* 1.25x */
struct as_numstr as_format_signed(double value);                                  /* +0.0125 */
struct as_numstr as_format_percent(double part, double whole);                    /* 12% */
struct as_numstr as_format_signed_percent(double error);                          /* +1.2% */
struct as_numstr as_format_scientific(double value);                              /* 1.25e-04 */
struct as_numstr as_format_us_as_ms(double us); /* 1250 gives 1.25 */
struct as_numstr as_format_size(double bytes);  /* 4 KiB */

/* A negative count stands for an unknown one, and is a dash. */
struct as_numstr as_format_count(int64_t value);

#endif
