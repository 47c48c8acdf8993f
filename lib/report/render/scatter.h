/* A few labelled points: some figure against relative volume, which has a logarithmic axis. */
#ifndef AS_REPORT_RENDER_SCATTER_H
#define AS_REPORT_RENDER_SCATTER_H

#include "core/text.h"

enum { AS_SCATTER_MAX_POINTS = 26 }; /* in the terminal each is a letter */

struct as_scatter {
    const char *name;    /* of the figure */
    const char *subject; /* what it is of; or NULL */
    double dense;        /* the figure without compression, drawn as a line; or NaN */
    struct {
        const char *label;
        double volume, value;
    } points[AS_SCATTER_MAX_POINTS];
    size_t count, left_out;
};

/* A point that has no place on the axes is passed over, and one too many is counted. */
void as_scatter_add(struct as_scatter *scatter, const char *label, double volume, double value);

/* Each writes nothing for fewer than two points. The text starts with a blank line. */
void as_scatter_text(const struct as_scatter *scatter, struct as_text *out);
void as_scatter_svg(const struct as_scatter *scatter, struct as_text *out);
extern const char as_scatter_style[];

#endif
