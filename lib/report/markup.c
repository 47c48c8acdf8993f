#include "report/markup.h"

#include <math.h>
#include <string.h>

#define WHITE_SPACE "\t\r\n"

struct as_numeral as_figure(double value)
{
    struct as_numeral figure = {"-"};
    int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : value >= 0.01 ? 3 : 4;
    if (!isnan(value))
        snprintf(figure.text, sizeof figure.text, "%.*f", decimals, value);
    return figure;
}

struct as_numeral as_fine_figure(double value)
{
    struct as_numeral figure = {"-"};
    if (value == 0 || (fabs(value) >= 0.01 && fabs(value) < 100))
        snprintf(figure.text, sizeof figure.text, "%.4f", value);
    else if (!isnan(value))
        snprintf(figure.text, sizeof figure.text, "%.2e", value);
    return figure;
}

struct as_numeral as_share(double value)
{
    struct as_numeral figure = {"-"};
    if (!isnan(value))
        snprintf(figure.text, sizeof figure.text, value == 0 || value >= 99 ? "%.3g" : "%#.3g",
                 value);
    return figure;
}

struct as_numeral as_whole(int64_t value)
{
    return value < 0 ? as_figure(NAN) : as_real((double)value);
}

/* Adds the first character, or ? in its place, and returns the rest. */
static const char *add_first(struct as_text *out, const char *text, const char *allowed)
{
    const size_t size = strchr(allowed, *text) ? 1 : as_utf8_printable(text);
    as_text_add(out, size ? text : "?", size ? size : 1);
    return text + (size ? size : 1);
}

void as_add_tamed(struct as_text *out, const char *text, const char *allowed)
{
    while (*text)
        text = add_first(out, text, allowed);
}

void as_add_lines(struct as_text *out, struct as_text *words, const char *end)
{
    as_add_tamed(out, as_text_string(words), "\n");
    as_text_puts(out, words->length > 0 ? end : "");
    out->failed |= words->failed;
    as_text_free(words);
}

void as_add_escaped(struct as_text *out, const char *text)
{
    while (*text) {
        if (strchr("<>&\"'", *text))
            as_text_printf(out, "&#%d;", *text++);
        else
            text = add_first(out, text, WHITE_SPACE);
    }
}

void as_add_element(struct as_text *out, const char *tag, struct as_text *words)
{
    if (words->length > 0) {
        as_text_printf(out, "<%s>", tag);
        as_add_escaped(out, words->data);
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

void as_csv_figure(struct as_text *out, double value)
{
    if (!isnan(value))
        as_text_printf(out, "%.6g", value);
    as_text_putc(out, ',');
}

void as_csv_whole(struct as_text *out, double value)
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
