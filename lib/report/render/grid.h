/* A table of text, filled cell by cell and then written for the terminal or as HTML. The first row
 * holds the headings and the first column the row labels. A zeroed grid is empty. */
#ifndef AS_REPORT_RENDER_GRID_H
#define AS_REPORT_RENDER_GRID_H

#include "core/strbuf.h"

#define AS_GRID_MAX_COLUMNS 20

struct as_grid {
    struct as_strbuf cells; /* row by row, each cell terminated by a NUL */
    size_t count, columns;
};

void as_grid_add(struct as_grid *grid, const char *cell);
/* Adds one cell that holds both strings, with a space between them. */
void as_grid_add_pair(struct as_grid *grid, const char *first, const char *second);
/* Adds a cell for each string of a NULL-terminated list. */
void as_grid_add_all(struct as_grid *grid, const char *const *cells);
/* Marks the cells so far as the heading row, which fixes the number of columns. */
void as_grid_end_headings(struct as_grid *grid);

/* Each writes the grid and leaves it empty. An empty grid writes nothing. The terminal form starts
 * with a blank line. */
void as_grid_text(struct as_grid *grid, struct as_strbuf *out);
void as_grid_html(struct as_grid *grid, struct as_strbuf *out);

#endif
