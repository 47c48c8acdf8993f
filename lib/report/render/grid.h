/* A table for people, filled cell by cell and then written for the terminal or the page. The first
 * row holds the headings and the first column the labels. A zeroed grid is empty. */
#ifndef AS_REPORT_RENDER_GRID_H
#define AS_REPORT_RENDER_GRID_H

#include "core/text.h"

#define AS_GRID_MAX_COLUMNS 20

struct as_grid {
    struct as_text cells; /* row after row, each ended by a NUL */
    size_t count, columns;
};

void as_grid_add(struct as_grid *grid, const char *cell);
/* The same for two words, with a space between. */
void as_grid_add_pair(struct as_grid *grid, const char *first, const char *second);
/* Up to a NULL. */
void as_grid_add_all(struct as_grid *grid, const char *const *cells);
/* The cells so far are the headings, and every row has as many. */
void as_grid_end_headings(struct as_grid *grid);

/* Each takes the grid away, and writes nothing for an empty one. The text starts with a blank line.
 */
void as_grid_text(struct as_grid *grid, struct as_text *out);
void as_grid_html(struct as_grid *grid, struct as_text *out);

#endif
