#include "report/render/document.h"

#include "report/render/escape.h"

static const char *missing_line_end(const struct as_text *words)
{
    return words->length > 0 && words->data[words->length - 1] == '\n' ? "" : "\n";
}

static void add_words(struct as_document sheet, const char *tag, struct as_text *words,
                      const char *end)
{
    if (sheet.is_page) {
        as_html_element(sheet.out, tag, words);
        return;
    }
    as_text_puts(sheet.out, sheet.out->length > 0 && words->length > 0 ? "\n" : "");
    as_flush_sanitized(sheet.out, words, end);
}

void as_document_title(struct as_document sheet, struct as_text *words)
{
    add_words(sheet, "h2", words, "\n");
}

void as_document_subtitle(struct as_document sheet, struct as_text *words)
{
    add_words(sheet, "h3", words, "\n");
}

void as_document_intro(struct as_document sheet, struct as_text *words)
{
    if (sheet.is_page)
        as_html_element(sheet.out, "p", words);
    else
        as_flush_sanitized(sheet.out, words, missing_line_end(words));
}

void as_document_notes(struct as_document sheet, struct as_text *words)
{
    add_words(sheet, "p", words, missing_line_end(words));
}

void as_document_grid(struct as_document sheet, struct as_grid *grid)
{
    (sheet.is_page ? as_grid_html : as_grid_text)(grid, sheet.out);
}

void as_document_scatter(struct as_document sheet, const struct as_scatter *scatter)
{
    (sheet.is_page ? as_scatter_svg : as_scatter_text)(scatter, sheet.out);
}
