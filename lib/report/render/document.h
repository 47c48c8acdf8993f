/* The building blocks of a report. A document lets one piece of code write titles, paragraphs,
 * tables and scatter plots both for the terminal and as HTML.
 *
 *     as_strbuf_printf(&text, "%d devices", count);
 *     as_document_title(doc, &text);
 *     ... fill the grid
 *     as_document_grid(doc, &grid);
 *
 *     grid.h        tables
 *     scatter.h     scatter plots
 *     svg.h, axis.h the parts of all other charts, which only HTML has
 *     numbers.h     number formats
 *     escape.h      sanitizing and HTML escaping
 *     csv_cells.h   CSV
 */
#ifndef AS_REPORT_RENDER_DOCUMENT_H
#define AS_REPORT_RENDER_DOCUMENT_H

#include "report/render/grid.h"
#include "report/render/scatter.h"

struct as_document {
    struct as_strbuf *out;
    bool is_html;
};

/* These escape their text or grid, and leave it empty for reuse. An empty one writes nothing.
 * An intro directly follows a title, and notes are a paragraph of their own. Both may have several
 * lines. */
void as_document_title(struct as_document doc, struct as_strbuf *text);
void as_document_subtitle(struct as_document doc, struct as_strbuf *text);
void as_document_intro(struct as_document doc, struct as_strbuf *text);
void as_document_notes(struct as_document doc, struct as_strbuf *text);
void as_document_grid(struct as_document doc, struct as_grid *grid);
void as_document_scatter(struct as_document doc, const struct as_scatter *scatter);

#endif
