/* Writes the cells of a CSV file. */
#include "report/render/csv_cells.h"

#include "report/render/escape.h"

#include <math.h>
#include <string.h>

/* A leading apostrophe stops a spreadsheet from evaluating a name as a formula. Some spreadsheets
 * also split cells at semicolons and tabs, and trim them, so those are allowed for. */
void as_csv_text(struct as_strbuf *out, const char *text)
{
    const bool quoted = strpbrk(text, ",;\"\t\r\n") != NULL;
    const char first = text[strspn(text, " \n")];
    as_strbuf_puts(out, quoted ? "\"" : "");
    as_strbuf_puts(out, first && strchr("=+-@\t\r", first) ? "'" : "");
    while (*text) {
        as_strbuf_puts(out, *text == '"' ? "\"" : "");
        text = as_put_sanitized_char(out, text, AS_KEPT_WHITE_SPACE);
    }
    as_strbuf_puts(out, quoted ? "\"," : ",");
}

void as_csv_flush_text(struct as_strbuf *out, struct as_strbuf *text)
{
    as_csv_text(out, as_strbuf_cstr(text));
    out->failed |= text->failed;
    as_strbuf_free(text);
}

void as_csv_bool(struct as_strbuf *out, bool is_known, bool value)
{
    as_strbuf_puts(out, !is_known ? "," : value ? "true," : "false,");
}

void as_csv_real(struct as_strbuf *out, double value)
{
    if (!isnan(value))
        as_strbuf_printf(out, "%.6g", value);
    as_strbuf_putc(out, ',');
}

void as_csv_integer(struct as_strbuf *out, double value)
{
    if (!isnan(value))
        as_strbuf_printf(out, "%.0f", value);
    as_strbuf_putc(out, ',');
}

void as_csv_end_line(struct as_strbuf *out)
{
    as_strbuf_truncate(out, out->length - (out->length > 0));
    as_strbuf_putc(out, '\n');
}
