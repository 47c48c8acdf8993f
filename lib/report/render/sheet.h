/* Where a part of the report goes that has the same form in the terminal and on the page. */
#ifndef AS_REPORT_RENDER_SHEET_H
#define AS_REPORT_RENDER_SHEET_H

#include "report/render/grid.h"
#include "report/render/scatter.h"

struct as_sheet {
    struct as_text *out;
    bool is_page;
};

/* Words and grids are taken away, and empty ones write nothing. Notes and remarks may have several
 * lines, and remarks stand right under a title. */
void as_sheet_title(struct as_sheet sheet, struct as_text *words);
void as_sheet_subtitle(struct as_sheet sheet, struct as_text *words);
void as_sheet_remarks(struct as_sheet sheet, struct as_text *words);
void as_sheet_notes(struct as_sheet sheet, struct as_text *words);
void as_sheet_grid(struct as_sheet sheet, struct as_grid *grid);
void as_sheet_scatter(struct as_sheet sheet, const struct as_scatter *scatter);

#endif
