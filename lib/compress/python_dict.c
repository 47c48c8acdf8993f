#include "compress/python_dict.h"

#include "core/number.h"
#include "core/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct literal {
    const char *text, *at;
    struct as_text token;
    struct as_error *err;
};

static bool expected(const struct literal *in, const char *what)
{
    if (*in->at == '\0')
        return as_fail(in->err, AS_BAD_INPUT, "the text ends where %s should follow", what);
    return as_fail(in->err, AS_BAD_INPUT, "expected %s at byte %td, near `%.*s`", what,
                   in->at - in->text + 1, (int)AS_MIN(strcspn(in->at, "\r\n"), 24), in->at);
}

static size_t continuation_length(const char *at)
{
    return strncmp(at, "\\\n", 2) == 0 ? 2 : strncmp(at, "\\\r\n", 3) == 0 ? 3 : 0;
}

/* The next character that is not white space, which stays unread. */
static char next(struct literal *in)
{
    for (size_t length; (length = as_json_is_space(*in->at) ? 1 : continuation_length(in->at));)
        in->at += length;
    return *in->at;
}

static bool take(struct literal *in, char c)
{
    const bool is_there = next(in) == c;
    in->at += is_there;
    return is_there;
}

static bool is_quote(char c)
{
    return c == '\'' || c == '"';
}

/* Requotes the string as JSON, whose parser knows the escapes. */
static bool read_string(struct literal *in, cJSON **string)
{
    const char quote = *in->at, *c = in->at + 1;
    as_text_cut(&in->token, 0);
    as_text_putc(&in->token, '"');
    for (size_t length; *c && *c != quote; c += length) {
        if ((length = continuation_length(c)))
            continue;
        length = *c == '\\' && c[1] ? 2 : 1;
        if (is_quote(c[length - 1]))
            as_text_puts(&in->token, c[length - 1] == '"' ? "\\\"" : "'");
        else
            as_text_add(&in->token, c, length);
    }
    as_text_putc(&in->token, '"');
    if (*c == '\0')
        return expected(in, "a string with a closing quote");

    int64_t lines;
    if (!as_text_ok(&in->token, in->err))
        return false;
    if (!(*string = as_json_parse(in->token.data, in->token.length, &lines, in->err)))
        return expected(in, "a string of printable text");
    in->at = c + 1;
    return true;
}

static bool read_word(struct literal *in, cJSON **value)
{
    const char *c = in->at;
    as_text_cut(&in->token, 0);
    for (; isalnum((unsigned char)*c) || (*c && strchr("_.+-", *c)); c++) {
        const bool groups_digits = *c == '_' && c > in->at && isdigit((unsigned char)c[-1]) &&
                                   isdigit((unsigned char)c[1]);
        if (!groups_digits)
            as_text_putc(&in->token, *c);
    }
    const char *word = as_text_string(&in->token);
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
    in->at = c;
    return as_text_ok(&in->token, in->err);
}

static bool read_value(struct literal *in, cJSON **value)
{
    if (!take(in, ':'))
        return expected(in, "a colon");
    return is_quote(next(in)) ? read_string(in, value) : read_word(in, value);
}

static bool read_member(struct literal *in, cJSON *object)
{
    cJSON *key = NULL, *value = NULL;
    if (!is_quote(next(in)))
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

static bool read_dictionary(struct literal *in, cJSON *object)
{
    if (!take(in, '{'))
        return expected(in, "a dictionary such as {'compressor': 'none'}");
    while (!take(in, '}')) {
        if (!read_member(in, object))
            return false;
        if (!take(in, ',') && next(in) != '}')
            return expected(in, "a comma or }");
    }
    return next(in) == '\0' || expected(in, "nothing after the dictionary");
}

cJSON *as_python_dict_parse(const char *text, struct as_error *err)
{
    struct literal in = {text, text, .err = err};
    cJSON *object = cJSON_CreateObject();
    const bool ok =
        object ? read_dictionary(&in, object) : as_fail(err, AS_TOO_LARGE, "out of memory");
    as_text_free(&in.token);
    if (ok)
        return object;
    cJSON_Delete(object);
    return NULL;
}
