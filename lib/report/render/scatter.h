/* A scatter plot of a few labelled points: some metric against the relative volume of a
 * compression, which is on a logarithmic axis. */
#ifndef AS_REPORT_RENDER_SCATTER_H
#define AS_REPORT_RENDER_SCATTER_H

#include "core/strbuf.h"

enum { AS_SCATTER_MAX_POINTS = 26 }; /* the terminal draws each as a letter */

struct as_scatter {
    const char *name;    /* of the metric */
    const char *subject; /* what was measured, such as a tensor; or NULL */
    double dense;        /* the value without compression, drawn as a line; or NaN */
    struct {
        const char *label;
        double volume, value;
    } points[AS_SCATTER_MAX_POINTS];
    size_t count, left_out;
};

/* Skips a point that cannot be plotted. Points beyond the maximum are counted in `left_out`. */
void as_scatter_add(struct as_scatter *scatter, const char *label, double volume, double value);

/* Each writes nothing for fewer than two points. The terminal form starts with a blank line. */
void as_scatter_text(const struct as_scatter *scatter, struct as_strbuf *out);
void as_scatter_svg(const struct as_scatter *scatter, struct as_strbuf *out);

#endif
