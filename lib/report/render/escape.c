#include "report/render/escape.h"

#include <math.h>
#include <string.h>

#define WHITE_SPACE "\t\r\n"

/* Adds the first character, or ? in its place, and returns the rest. */
static const char *add_first(struct as_text *out, const char *text, const char *allowed)
{
    const size_t size = strchr(allowed, *text) ? 1 : as_utf8_printable(text);
    as_text_add(out, size ? text : "?", size ? size : 1);
    return text + (size ? size : 1);
}

void as_put_sanitized(struct as_text *out, const char *text, const char *allowed)
{
    while (*text)
        text = add_first(out, text, allowed);
}

void as_flush_sanitized(struct as_text *out, struct as_text *words, const char *end)
{
    as_put_sanitized(out, as_text_string(words), "\n");
    as_text_puts(out, words->length > 0 ? end : "");
    out->failed |= words->failed;
    as_text_free(words);
}

size_t as_utf8_prefix_length(const char *text, size_t most)
{
    size_t length = strnlen(text, most);
    while (length > 0 && (text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

void as_html_escape(struct as_text *out, const char *text)
{
    while (*text) {
        if (strchr("<>&\"'", *text))
            as_text_printf(out, "&#%d;", *text++);
        else
            text = add_first(out, text, WHITE_SPACE);
    }
}

void as_html_element(struct as_text *out, const char *tag, struct as_text *words)
{
    if (words->length > 0) {
        as_text_printf(out, "<%s>", tag);
        as_html_escape(out, words->data);
        as_text_printf(out, "</%s>\n", tag);
    }
    out->failed |= words->failed;
    as_text_free(words);
}

/* A leading apostrophe keeps a spreadsheet from taking a name for a formula. Some also cut at
 * semicolons and tabs, and trim their cells. */
void as_csv_text(struct as_text *out, const char *text)
{
    const bool quoted = strpbrk(text, ",;\"\t\r\n") != NULL;
    const char first = text[strspn(text, " \n")];
    as_text_puts(out, quoted ? "\"" : "");
    as_text_puts(out, first && strchr("=+-@\t\r", first) ? "'" : "");
    while (*text) {
        as_text_puts(out, *text == '"' ? "\"" : "");
        text = add_first(out, text, WHITE_SPACE);
    }
    as_text_puts(out, quoted ? "\"," : ",");
}

void as_csv_flush_text(struct as_text *out, struct as_text *words)
{
    as_csv_text(out, as_text_string(words));
    out->failed |= words->failed;
    as_text_free(words);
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
