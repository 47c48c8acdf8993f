#include "report/render/sheet.h"

#include "report/render/markup.h"

static const char *missing_line_end(const struct as_text *words)
{
    return words->length > 0 && words->data[words->length - 1] == '\n' ? "" : "\n";
}

static void add_words(struct as_sheet sheet, const char *tag, struct as_text *words,
                      const char *end)
{
    if (sheet.is_page) {
        as_add_element(sheet.out, tag, words);
        return;
    }
    as_text_puts(sheet.out, sheet.out->length > 0 && words->length > 0 ? "\n" : "");
    as_add_lines(sheet.out, words, end);
}

void as_sheet_title(struct as_sheet sheet, struct as_text *words)
{
    add_words(sheet, "h2", words, "\n");
}

void as_sheet_subtitle(struct as_sheet sheet, struct as_text *words)
{
    add_words(sheet, "h3", words, "\n");
}

void as_sheet_remarks(struct as_sheet sheet, struct as_text *words)
{
    if (sheet.is_page)
        as_add_element(sheet.out, "p", words);
    else
        as_add_lines(sheet.out, words, missing_line_end(words));
}

void as_sheet_notes(struct as_sheet sheet, struct as_text *words)
{
    add_words(sheet, "p", words, missing_line_end(words));
}

void as_sheet_grid(struct as_sheet sheet, struct as_grid *grid)
{
    (sheet.is_page ? as_grid_html : as_grid_text)(grid, sheet.out);
}

void as_sheet_scatter(struct as_sheet sheet, const struct as_scatter *scatter)
{
    (sheet.is_page ? as_scatter_svg : as_scatter_text)(scatter, sheet.out);
}
