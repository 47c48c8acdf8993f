/* Where a part of the report goes that has the same form in the terminal and on the page. */
#ifndef AS_REPORT_RENDER_DOCUMENT_H
#define AS_REPORT_RENDER_DOCUMENT_H

#include "report/render/grid.h"
#include "report/render/scatter.h"

struct as_document {
    struct as_text *out;
    bool is_page;
};

/* Words and grids are taken away, and empty ones write nothing. Notes and remarks may have several
 * lines, and remarks stand right under a title. */
void as_document_title(struct as_document sheet, struct as_text *words);
void as_document_subtitle(struct as_document sheet, struct as_text *words);
void as_document_intro(struct as_document sheet, struct as_text *words);
void as_document_notes(struct as_document sheet, struct as_text *words);
void as_document_grid(struct as_document sheet, struct as_grid *grid);
void as_document_scatter(struct as_document sheet, const struct as_scatter *scatter);

#endif
