/* Parses, stores and restores options, and formats their help. */
#include "core/options.h"

#include "core/json_writer.h"
#include "core/names.h"
#include "core/number.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool parse_seed(const char *text, const char *what, uint64_t *seed, struct as_error *err)
{
    errno = 0;
    *seed = strtoull(text, NULL, 10);
    if (errno != 0 || text[strspn(text, "0123456789")] != '\0')
        return as_fail(err, AS_USAGE, "%s is \"%.60s\"; it must be a whole number from 0 to 2^64-1",
                       what, text);
    return true;
}

static bool assign(const struct as_option *option, const char *value, struct as_error *err)
{
    char what[64];
    snprintf(what, sizeof what, "--%s", option->name);
    if (option->type == AS_OPTION_FLAG) {
        *option->to.flag = !value || strcasecmp(value, "true") == 0;
        return *option->to.flag || strcasecmp(value, "false") == 0 ||
               as_fail(err, AS_USAGE, "%s takes no value other than true or false", what);
    }
    if (!value || (*value == '\0' && !option->may_be_empty))
        return as_fail(err, AS_USAGE, "%s needs a value: %s", what, option->help);

    switch (option->type) {
    case AS_OPTION_INT:
        return as_parse_int(value, what, (int64_t)option->min, (int64_t)option->max,
                            option->to.integer, err);
    case AS_OPTION_REAL:
        return as_parse_real(value, what, option->min, option->max, option->to.real, err);
    case AS_OPTION_BYTES:
        return as_parse_bytes(value, what, option->to.integer, err);
    case AS_OPTION_SEED:
        return parse_seed(value, what, option->to.seed, err);
    case AS_OPTION_CHOICE:
        return as_parse_choice(value, what, option->choices, option->to.choice, err);
    default:
        *option->to.text = value;
        return true;
    }
}

/* Looks up "--name[=value]" or "-x[[=]value]". *value is NULL if the word holds none. */
static const struct as_option *find_option(const struct as_command *command, const char *word,
                                           const char **value, struct as_error *err)
{
    bool is_long = word[1] == '-';
    size_t length = strcspn(word, "=");
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)length - 1 - is_long, word + 1 + is_long);
    const char *rest = word + (is_long ? length : 2);
    *value = *rest == '\0' ? NULL : rest + (*rest == '=');

    const struct as_option *nearest = NULL;
    int best_distance = 0;
    for (const struct as_option *o = command->options; o->type != AS_OPTION_END; o++) {
        if (is_long && as_name_equal(name, o->name))
            return o;
        int distance = as_name_distance(name, o->name);
        if (distance >= 0 && (!nearest || distance < best_distance)) {
            nearest = o;
            best_distance = distance;
        }
    }
    /* "-data-dir" is a long name missing a dash, not -d with the value "ata-dir". */
    if (!is_long && !(nearest && best_distance == 0))
        for (const struct as_option *o = command->options; o->type != AS_OPTION_END; o++)
            if (o->letter == word[1])
                return o;

    if (nearest)
        as_error_set(err, AS_USAGE, "unknown option %.*s; did you mean --%s?", (int)length, word,
                     nearest->name);
    else
        as_error_set(err, AS_USAGE, "unknown option %.*s; see %s --help", (int)length, word,
                     command->name);
    return NULL;
}

static bool parse_arguments(const struct as_command *command, int argc, char **argv,
                            const char **typed, struct as_error *err)
{
    bool options_ended = false, have_operand = false;
    bool given[AS_MAX_OPTIONS] = {0};
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i], *value;
        if (!options_ended && strcmp(word, "--") == 0) {
            options_ended = true;
        } else if (options_ended || word[0] != '-' || word[1] == '\0') {
            if (!command->operand || have_operand)
                return as_fail(err, AS_USAGE, "unexpected argument \"%s\"; usage: %s %s", word,
                               command->name, command->synopsis);
            *command->operand = word;
            have_operand = true;
        } else {
            const struct as_option *option = find_option(command, word, &value, err);
            if (!option)
                return false;
            const bool value_follows = i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0;
            if (!value && option->placeholder && value_follows)
                value = argv[++i];
            bool *seen = &given[(option - command->options) % AS_MAX_OPTIONS];
            if (*seen && option->placeholder && strchr(option->placeholder, ','))
                return as_fail(err, AS_USAGE, "--%s is given twice; give one list, with commas",
                               option->name);
            *seen = true;
            if (!assign(option, value, err))
                return false;
        }
    }
    for (size_t i = 0; i + 1 < AS_MAX_OPTIONS; i++)
        if (given[i] &&
            (command->options[i].type != AS_OPTION_FLAG || *command->options[i].to.flag))
            *typed++ = command->options[i].name;
    *typed = NULL;
    return true;
}

enum as_request as_options_parse(const struct as_command *command, int argc, char **argv,
                                 const char *typed[AS_MAX_OPTIONS], struct as_error *err)
{
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return AS_REQUEST_HELP;
        if (strcmp(argv[i], "--version") == 0)
            return AS_REQUEST_VERSION;
    }
    bool ok = parse_arguments(command, argc, argv, typed, err) || as_mark_usage_error(err);
    return ok ? AS_REQUEST_RUN : AS_REQUEST_INVALID;
}

/* The value as it would be typed, with a size in bare bytes. NULL for a flag or an unset option. */
static const char *format_value(const struct as_option *option, struct as_numstr *number)
{
    switch (option->type) {
    case AS_OPTION_INT:
    case AS_OPTION_REAL: {
        double value =
            option->type == AS_OPTION_INT ? (double)*option->to.integer : *option->to.real;
        *number = as_real(value);
        return value >= option->min && value <= option->max ? number->text : NULL;
    }
    case AS_OPTION_BYTES:
        *number = as_real((double)*option->to.integer);
        return *option->to.integer > 0 ? number->text : NULL;
    case AS_OPTION_SEED:
        snprintf(number->text, sizeof number->text, "%" PRIu64, *option->to.seed);
        return number->text;
    case AS_OPTION_TEXT:
        return *option->to.text;
    case AS_OPTION_CHOICE:
        return option->choices && *option->to.choice >= 0 ? option->choices[*option->to.choice]
                                                          : NULL;
    default:
        return NULL;
    }
}

struct option_key {
    char text[64];
};

static struct option_key json_key(const struct as_option *option)
{
    struct option_key key;
    snprintf(key.text, sizeof key.text, "%s", option->name);
    for (char *dash = key.text; (dash = strchr(dash, '-'));)
        *dash = '_';
    return key;
}

void as_options_list(const struct as_option *options, struct as_strbuf *out)
{
    for (const struct as_option *o = options; o->type != AS_OPTION_END; o++) {
        struct as_numstr number;
        const char *value = o->type != AS_OPTION_FLAG ? format_value(o, &number)
                            : *o->to.flag             ? "true"
                                                      : "false";
        as_strbuf_printf(out, "%s=%s\n", json_key(o).text, value ? value : "");
    }
}

void as_options_emit(const struct as_option *options, struct as_strbuf *out)
{
    as_json_begin(out, NULL, '{');
    for (const struct as_option *o = options; o->type != AS_OPTION_END; o++) {
        struct as_numstr number;
        const char *value = format_value(o, &number);
        const struct option_key key = json_key(o);
        if (o->type == AS_OPTION_FLAG)
            as_json_put_bool(out, key.text, *o->to.flag);
        else if (value == number.text && o->type != AS_OPTION_SEED)
            as_json_put_raw(out, key.text, value, strlen(value));
        else if (value)
            as_json_put_string(out, key.text, value);
        else
            as_json_put_raw(out, key.text, "null", 4);
    }
    as_json_end(out, '}');
}

static bool restore_option(const struct as_option *option, const cJSON *stored,
                           struct as_mem_arena *arena, struct as_error *err)
{
    if (option->type == AS_OPTION_FLAG)
        return !cJSON_IsTrue(stored) || assign(option, NULL, err);
    const char *value = as_mem_arena_format(
        arena, err, "%s%s",
        cJSON_IsString(stored) ? stored->valuestring : as_real(stored->valuedouble).text,
        option->type == AS_OPTION_BYTES ? "B" : "");
    return value && assign(option, value, err);
}

bool as_options_restore(const struct as_option *options, const cJSON *stored,
                        const char *const *names, struct as_mem_arena *arena, struct as_error *err)
{
    for (; *names; names++)
        for (const struct as_option *o = options; o->type != AS_OPTION_END; o++)
            if (as_name_equal(*names, o->name) && as_json_get(stored, *names) &&
                !restore_option(o, as_json_get(stored, *names), arena, err))
                return false;
    return true;
}

static bool has_value(const struct as_option *option)
{
    struct as_numstr number;
    return option->type == AS_OPTION_FLAG ? *option->to.flag
                                          : format_value(option, &number) != NULL;
}

static void unset_number(const struct as_option *o)
{
    if (o->type == AS_OPTION_INT)
        *o->to.integer = AS_MIN((int64_t)o->min - 1, -1);
    else if (o->type == AS_OPTION_REAL)
        *o->to.real = AS_MIN(o->min - 1, -1);
    else if (o->type == AS_OPTION_CHOICE)
        *o->to.choice = -1;
}

void as_options_unset(const struct as_option *options)
{
    for (const struct as_option *o = options; o->type != AS_OPTION_END; o++)
        unset_number(o);
}

void as_options_clear(const struct as_option *options, const char *const *names)
{
    for (const struct as_option *o = options; o->type != AS_OPTION_END; o++) {
        if (!as_name_is_among(o->name, names))
            continue;
        if (o->type == AS_OPTION_FLAG)
            *o->to.flag = false;
        else if (o->type == AS_OPTION_TEXT)
            *o->to.text = NULL;
        else
            unset_number(o);
    }
}

const char *as_options_given(const struct as_option *options, const char *name)
{
    for (const struct as_option *o = options; o->type != AS_OPTION_END; o++)
        if (as_name_equal(name, o->name) && has_value(o))
            return o->name;
    return NULL;
}

bool as_options_restore_unset(const struct as_option *options, const cJSON *stored,
                              const char *const *names, struct as_mem_arena *arena,
                              struct as_error *err)
{
    const cJSON *member;
    cJSON_ArrayForEach (member, stored) {
        const char *one[] = {member->string, NULL};
        if ((!names || as_name_is_among(member->string, names)) &&
            !as_options_given(options, member->string) &&
            !as_options_restore(options, stored, one, arena, err))
            return false;
    }
    return true;
}

static void describe_option(const struct as_option *option, struct as_strbuf *out)
{
    as_strbuf_puts(out, option->help);
    for (int i = 0; option->choices && option->choices[i]; i++)
        as_strbuf_printf(out, "%s%s", i ? ", " : ": ", option->choices[i]);

    struct as_numstr number;
    const char *value = format_value(option, &number);
    if (value && option->type == AS_OPTION_BYTES)
        number = as_bytes((double)*option->to.integer);
    if (value)
        as_strbuf_printf(out, " (default %s)", value);
}

/* One entry of the help: its label, and its words wrapped in a column beside it. */
static void add_help_entry(struct as_strbuf *help, const char *label, const char *words)
{
    enum { INDENT = 28, WIDTH = 80 };
    as_strbuf_printf(help, "  %-*s", INDENT - 3, label);
    for (size_t column = AS_MAX(strlen(label) + 2, INDENT - 1); *words;) {
        size_t length = strcspn(words, " ");
        if (column + 1 + length > WIDTH) {
            as_strbuf_printf(help, "\n%*s", INDENT - 1, "");
            column = INDENT - 1;
        }
        as_strbuf_printf(help, " %.*s", (int)length, words);
        column += 1 + length;
        words += length + strspn(words + length, " ");
    }
    as_strbuf_putc(help, '\n');
}

void as_options_help(const struct as_command *command, struct as_strbuf *help)
{
    as_strbuf_printf(help, "usage: %s %s\n%s\n\n", command->name, command->synopsis,
                     command->summary);
    for (const struct as_option *o = command->options; o->type != AS_OPTION_END; o++) {
        char label[96], letter[] = {'-', o->letter, ',', '\0'};
        snprintf(label, sizeof label, "%3s --%s %s", o->letter ? letter : "", o->name,
                 o->placeholder ? o->placeholder : "");
        struct as_strbuf words = {0};
        describe_option(o, &words);
        add_help_entry(help, label, as_strbuf_cstr(&words));
        as_strbuf_free(&words);
    }
    add_help_entry(help, "-h, --help", "show this help");
    add_help_entry(help, "    --version", "show the version");
}
