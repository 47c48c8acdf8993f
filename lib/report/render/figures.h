/* How the report words its numbers. Each gives a dash for NaN. */
#ifndef AS_REPORT_RENDER_FIGURES_H
#define AS_REPORT_RENDER_FIGURES_H

#include "core/number.h"

/* About three digits, as suits times and rates. */
struct as_numeral as_figure(double value);
/* About five, as suits a loss or a metric, which moves little or else runs away. */
struct as_numeral as_fine_figure(double value);
/* Three digits however small it is, as suits a relative volume or error. */
struct as_numeral as_share(double value);
/* With a unit or a mark right behind it: 1.25x. */
struct as_numeral as_fixed(double value, int decimals, const char *ending);
/* With its sign, and as fine as as_fine_figure. */
struct as_numeral as_difference(double value);
struct as_numeral as_percentage(double part, double whole); /* 12% */
struct as_numeral as_percent_off(double error);             /* +1.2% */
struct as_numeral as_scientific(double value);              /* 1.25e-04 */
struct as_numeral as_figure_ms(double us);
struct as_numeral as_figure_bytes(double bytes);
/* Here the dash is for a negative one. */
struct as_numeral as_whole(int64_t value);

#endif
