/* Writes the cells of a CSV file. */
#include "report/render/csv_cells.h"

#include "report/render/escape.h"

#include <math.h>
#include <string.h>

/* A leading apostrophe stops a spreadsheet from evaluating a name as a formula. Some spreadsheets
 * also split cells at semicolons and tabs, and trim them, so those are allowed for. */
void as_csv_text(struct as_text *out, const char *text)
{
    const bool quoted = strpbrk(text, ",;\"\t\r\n") != NULL;
    const char first = text[strspn(text, " \n")];
    as_text_puts(out, quoted ? "\"" : "");
    as_text_puts(out, first && strchr("=+-@\t\r", first) ? "'" : "");
    while (*text) {
        as_text_puts(out, *text == '"' ? "\"" : "");
        text = as_put_sanitized_char(out, text, AS_KEPT_WHITE_SPACE);
    }
    as_text_puts(out, quoted ? "\"," : ",");
}

void as_csv_flush_text(struct as_text *out, struct as_text *text)
{
    as_csv_text(out, as_text_string(text));
    out->failed |= text->failed;
    as_text_free(text);
}

void as_csv_bool(struct as_text *out, bool is_known, bool value)
{
    as_text_puts(out, !is_known ? "," : value ? "true," : "false,");
}

void as_csv_real(struct as_text *out, double value)
{
    if (!isnan(value))
        as_text_printf(out, "%.6g", value);
    as_text_putc(out, ',');
}

void as_csv_integer(struct as_text *out, double value)
{
    if (!isnan(value))
        as_text_printf(out, "%.0f", value);
    as_text_putc(out, ',');
}

void as_csv_end_line(struct as_text *out)
{
    as_text_cut(out, out->length - (out->length > 0));
    as_text_putc(out, '\n');
}
