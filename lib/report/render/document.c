/* Writes titles, paragraphs, tables and plots in the document's format. */
#include "report/render/document.h"

#include "report/render/escape.h"

static const char *missing_newline(const struct as_strbuf *text)
{
    return text->length > 0 && text->data[text->length - 1] == '\n' ? "" : "\n";
}

static void add_block(struct as_document doc, const char *tag, struct as_strbuf *text,
                      const char *end)
{
    if (doc.is_html) {
        as_html_element(doc.out, tag, text);
        return;
    }
    as_strbuf_puts(doc.out, doc.out->length > 0 && text->length > 0 ? "\n" : "");
    as_flush_sanitized(doc.out, text, end);
}

void as_document_title(struct as_document doc, struct as_strbuf *text)
{
    add_block(doc, "h2", text, "\n");
}

void as_document_subtitle(struct as_document doc, struct as_strbuf *text)
{
    add_block(doc, "h3", text, "\n");
}

void as_document_intro(struct as_document doc, struct as_strbuf *text)
{
    if (doc.is_html)
        as_html_element(doc.out, "p", text);
    else
        as_flush_sanitized(doc.out, text, missing_newline(text));
}

void as_document_notes(struct as_document doc, struct as_strbuf *text)
{
    add_block(doc, "p", text, missing_newline(text));
}

void as_document_grid(struct as_document doc, struct as_grid *grid)
{
    (doc.is_html ? as_grid_html : as_grid_text)(grid, doc.out);
}

void as_document_scatter(struct as_document doc, const struct as_scatter *scatter)
{
    (doc.is_html ? as_scatter_svg : as_scatter_text)(scatter, doc.out);
}
