/* Sanitizes text for the terminal, and escapes it for HTML. */
#include "report/render/escape.h"

#include "core/utf8.h"

#include <string.h>

const char *as_put_sanitized_char(struct as_strbuf *out, const char *text, const char *allowed)
{
    const size_t size = strchr(allowed, *text) ? 1 : as_utf8_printable(text);
    as_strbuf_add(out, size ? text : "?", size ? size : 1);
    return text + (size ? size : 1);
}

void as_put_sanitized(struct as_strbuf *out, const char *text, const char *allowed)
{
    while (*text)
        text = as_put_sanitized_char(out, text, allowed);
}

void as_flush_sanitized(struct as_strbuf *out, struct as_strbuf *text, const char *end)
{
    as_put_sanitized(out, as_strbuf_cstr(text), "\n");
    as_strbuf_puts(out, text->length > 0 ? end : "");
    out->failed |= text->failed;
    as_strbuf_free(text);
}

size_t as_utf8_prefix_length(const char *text, size_t max)
{
    size_t length = strnlen(text, max);
    while (length > 0 && (text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

void as_html_escape(struct as_strbuf *out, const char *text)
{
    while (*text) {
        if (strchr("<>&\"'", *text))
            as_strbuf_printf(out, "&#%d;", *text++);
        else
            text = as_put_sanitized_char(out, text, AS_KEPT_WHITE_SPACE);
    }
}

void as_html_element(struct as_strbuf *out, const char *tag, struct as_strbuf *text)
{
    if (text->length > 0) {
        as_strbuf_printf(out, "<%s>", tag);
        as_html_escape(out, text->data);
        as_strbuf_printf(out, "</%s>\n", tag);
    }
    out->failed |= text->failed;
    as_strbuf_free(text);
}
