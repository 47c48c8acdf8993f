#include "core/emit.h"

#include "core/number.h"

#include <math.h>
#include <string.h>

static void quote(struct as_text *out, const char *string)
{
    as_text_putc(out, '"');
    for (size_t left = strlen(string), size; left > 0; left -= size, string += size) {
        size = as_utf8_char(string, left);
        if (size == 0) {
            as_text_puts(out, "\\ufffd");
            size = 1;
        } else if (*string == '"' || *string == '\\') {
            as_text_printf(out, "\\%c", *string);
        } else if ((unsigned char)*string < ' ') {
            as_text_printf(out, "\\u%04x", *string);
        } else {
            as_text_add(out, string, size);
        }
    }
    as_text_putc(out, '"');
}

static void separate(struct as_text *out)
{
    if (out->length > 0 && !strchr("{[\n", out->data[out->length - 1]))
        as_text_putc(out, ',');
}

static void begin(struct as_text *out, const char *key)
{
    separate(out);
    if (key) {
        quote(out, key);
        as_text_putc(out, ':');
    }
}

void as_emit_open(struct as_text *out, const char *key, char bracket)
{
    as_emit_raw(out, key, &bracket, 1);
}

void as_emit_close(struct as_text *out, char bracket)
{
    as_text_putc(out, bracket);
}

void as_emit_int(struct as_text *out, const char *key, int64_t value)
{
    begin(out, key);
    as_text_printf(out, "%" PRId64, value);
}

void as_emit_bool(struct as_text *out, const char *key, bool value)
{
    begin(out, key);
    as_text_puts(out, value ? "true" : "false");
}

void as_emit_real(struct as_text *out, const char *key, double value)
{
    begin(out, key);
    as_text_puts(out, isfinite(value) ? as_real(value).text : "null");
}

void as_emit_string(struct as_text *out, const char *key, const char *value)
{
    begin(out, key);
    quote(out, value);
}

void as_emit_hash(struct as_text *out, const char *key, uint64_t value)
{
    as_emit_string(out, key, as_hex(value).text);
}

void as_emit_raw(struct as_text *out, const char *key, const char *json, size_t length)
{
    begin(out, key);
    as_text_add(out, json, length);
}

void as_emit_ints(struct as_text *out, const char *key, const int64_t *values, size_t count)
{
    as_emit_open(out, key, '[');
    for (size_t i = 0; i < count; i++)
        as_emit_int(out, NULL, values[i]);
    as_emit_close(out, ']');
}

void as_emit_reals(struct as_text *out, const char *key, const double *values, size_t count)
{
    as_emit_open(out, key, '[');
    for (size_t i = 0; i < count; i++)
        as_emit_real(out, NULL, values[i]);
    as_emit_close(out, ']');
}

void as_emit_line_break(struct as_text *out)
{
    separate(out);
    as_text_putc(out, '\n');
}
