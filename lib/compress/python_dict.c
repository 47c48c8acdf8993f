/* A recursive-descent parser for flat Python dictionary literals. */
#include "compress/python_dict.h"

#include "core/number.h"
#include "core/strbuf.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct dict_parser {
    const char *text, *cursor;
    struct as_strbuf token;
    struct as_error *err;
};

static bool expected(const struct dict_parser *in, const char *what)
{
    if (*in->cursor == '\0')
        return as_fail(in->err, AS_BAD_INPUT, "the text ends where %s should follow", what);
    return as_fail(in->err, AS_BAD_INPUT, "expected %s at byte %td, near `%.*s`", what,
                   in->cursor - in->text + 1, (int)AS_MIN(strcspn(in->cursor, "\r\n"), 24),
                   in->cursor);
}

static size_t continuation_length(const char *cursor)
{
    return strncmp(cursor, "\\\n", 2) == 0 ? 2 : strncmp(cursor, "\\\r\n", 3) == 0 ? 3 : 0;
}

/* Skips white space, and returns the next character without consuming it. */
static char peek(struct dict_parser *in)
{
    for (size_t length;
         (length = as_json_is_space(*in->cursor) ? 1 : continuation_length(in->cursor));)
        in->cursor += length;
    return *in->cursor;
}

static bool accept_char(struct dict_parser *in, char c)
{
    const bool matches = peek(in) == c;
    in->cursor += matches;
    return matches;
}

static bool is_quote(char c)
{
    return c == '\'' || c == '"';
}

/* Rewrites the string with JSON quoting, so that the JSON parser can decode its escapes. */
static bool read_string(struct dict_parser *in, cJSON **string)
{
    const char quote = *in->cursor, *c = in->cursor + 1;
    as_strbuf_truncate(&in->token, 0);
    as_strbuf_putc(&in->token, '"');
    for (size_t length; *c && *c != quote; c += length) {
        if ((length = continuation_length(c)))
            continue;
        length = *c == '\\' && c[1] ? 2 : 1;
        if (is_quote(c[length - 1]))
            as_strbuf_puts(&in->token, c[length - 1] == '"' ? "\\\"" : "'");
        else
            as_strbuf_add(&in->token, c, length);
    }
    as_strbuf_putc(&in->token, '"');
    if (*c == '\0')
        return expected(in, "a string with a closing quote");

    int64_t lines;
    if (!as_strbuf_ok(&in->token, in->err))
        return false;
    if (!(*string = as_json_parse(in->token.data, in->token.length, &lines, in->err)))
        return expected(in, "a string of printable text");
    in->cursor = c + 1;
    return true;
}

/* Whether this is an underscore between digits, as in 1_000. */
static bool is_digit_separator(const char *c)
{
    return *c == '_' && isdigit((unsigned char)c[-1]) && isdigit((unsigned char)c[1]);
}

static bool read_word(struct dict_parser *in, cJSON **value)
{
    const char *c = in->cursor;
    as_strbuf_truncate(&in->token, 0);
    for (; isalnum((unsigned char)*c) || (*c && strchr("_.+-", *c)); c++) {
        if (c == in->cursor || !is_digit_separator(c))
            as_strbuf_putc(&in->token, *c);
    }
    const char *word = as_strbuf_cstr(&in->token);
    if (strcmp(word, "True") == 0 || strcmp(word, "true") == 0)
        *value = cJSON_CreateTrue();
    else if (strcmp(word, "False") == 0 || strcmp(word, "false") == 0)
        *value = cJSON_CreateFalse();
    else if (strcmp(word, "None") == 0 || strcmp(word, "null") == 0)
        *value = cJSON_CreateNull();
    else if (as_is_number(word) && isfinite(strtod(word, NULL)))
        *value = cJSON_CreateNumber(strtod(word, NULL));
    else
        return expected(in, "a quoted string, a number, True, False or None");
    in->cursor = c;
    return as_strbuf_ok(&in->token, in->err);
}

static bool read_value(struct dict_parser *in, cJSON **value)
{
    if (!accept_char(in, ':'))
        return expected(in, "a colon");
    return is_quote(peek(in)) ? read_string(in, value) : read_word(in, value);
}

static bool read_member(struct dict_parser *in, cJSON *object)
{
    cJSON *key = NULL, *value = NULL;
    if (!is_quote(peek(in)))
        return expected(in, "a quoted key or }");
    if (!read_string(in, &key))
        return false;
    const bool ok = (read_value(in, &value) || as_fail_at(in->err, "%.60s", key->valuestring)) &&
                    (cJSON_AddItemToObject(object, key->valuestring, value) ||
                     as_fail(in->err, AS_TOO_LARGE, "out of memory"));
    if (!ok)
        cJSON_Delete(value);
    cJSON_Delete(key);
    return ok;
}

static bool read_dictionary(struct dict_parser *in, cJSON *object)
{
    if (!accept_char(in, '{'))
        return expected(in, "a dictionary such as {'compressor': 'none'}");
    while (!accept_char(in, '}')) {
        if (!read_member(in, object))
            return false;
        if (!accept_char(in, ',') && peek(in) != '}')
            return expected(in, "a comma or }");
    }
    return peek(in) == '\0' || expected(in, "nothing after the dictionary");
}

cJSON *as_python_dict_parse(const char *text, struct as_error *err)
{
    struct dict_parser in = {.text = text, .cursor = text, .err = err};
    cJSON *object = cJSON_CreateObject();
    const bool ok =
        object ? read_dictionary(&in, object) : as_fail(err, AS_TOO_LARGE, "out of memory");
    as_strbuf_free(&in.token);
    if (ok)
        return object;
    cJSON_Delete(object);
    return NULL;
}
