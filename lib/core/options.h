/* Command lines, from one table that also yields --help.
 *
 * `--x v`, `--x=v`, `-e 3`, `-e3` and `-e=3` all work, and so does `--flag=False`; - and _ are
 * alike in names; names are never abbreviated; `--` ends the options; the last of a repeated option
 * counts, but a list may not repeat. A variable's value before parsing is its default, which the
 * help shows unless it lies outside the option's range: that is how to say "not given". */
#ifndef AS_CORE_OPTIONS_H
#define AS_CORE_OPTIONS_H

#include "core/alloc.h"
#include "core/json.h"
#include "core/strbuf.h"

#define AS_MAX_OPTIONS 256

enum as_option_type {
    AS_OPTION_END,
    AS_OPTION_FLAG,
    AS_OPTION_INT,
    AS_OPTION_REAL,
    AS_OPTION_BYTES,
    AS_OPTION_SEED,
    AS_OPTION_TEXT,
    AS_OPTION_CHOICE,
};

struct as_option {
    enum as_option_type type;
    char letter;
    bool may_be_empty; /* of a text */
    const char *name;
    const char *placeholder; /* NULL for a flag */
    const char *help;
    union {
        bool *flag;
        int64_t *integer;
        double *real;
        uint64_t *seed;
        const char **text;
        int *choice;
    } to;
    double min, max;
    const char *const *choices;
};

/* clang-format off */
#define AS_OPT_(kind, l, n, p, h, ...) \
    {.type = (kind), .letter = (l), .name = (n), .placeholder = (p), .help = (h), __VA_ARGS__}
#define AS_OPT_END {.type = AS_OPTION_END}
/* clang-format on */

#define AS_OPT_FLAG(letter, name, variable, help)                                                  \
    AS_OPT_(AS_OPTION_FLAG, letter, name, NULL, help, .to.flag = (variable))
#define AS_OPT_INT(letter, name, variable, least, most, help)                                      \
    AS_OPT_(AS_OPTION_INT, letter, name, "N", help, .to.integer = (variable), .min = (least),      \
            .max = (double)(most))
#define AS_OPT_REAL(letter, name, variable, least, most, help)                                     \
    AS_OPT_(AS_OPTION_REAL, letter, name, "X", help, .to.real = (variable), .min = (least),        \
            .max = (most))
#define AS_OPT_BYTES(letter, name, variable, help)                                                 \
    AS_OPT_(AS_OPTION_BYTES, letter, name, "SIZE", help, .to.integer = (variable))
#define AS_OPT_SEED(variable, help)                                                                \
    AS_OPT_(AS_OPTION_SEED, 0, "seed", "N", help, .to.seed = (variable))
#define AS_OPT_TEXT(letter, name, variable, placeholder, help)                                     \
    AS_OPT_(AS_OPTION_TEXT, letter, name, placeholder, help, .to.text = (variable))
#define AS_OPT_CHOICE(letter, name, variable, names, help)                                         \
    AS_OPT_(AS_OPTION_CHOICE, letter, name, "NAME", help, .to.choice = (variable),                 \
            .choices = (names))

struct as_command {
    const char *name;
    const char *synopsis; /* what follows the name in the usage line */
    const char *summary;
    const struct as_option *options;
    const char **operand; /* receives the one operand; NULL if the command takes none */
};

enum as_request { AS_REQUEST_INVALID, AS_REQUEST_RUN, AS_REQUEST_HELP, AS_REQUEST_VERSION };

/* Fills the options' variables, unless help or the version is asked for. `typed` gets the names of
 * those that were given, up to a NULL. A flag that was set to false is not among them. */
enum as_request as_options_parse(const struct as_command *command, int argc, char **argv,
                                 const char *typed[AS_MAX_OPTIONS], struct as_error *err);
void as_options_help(const struct as_command *command, struct as_strbuf *help);

/* The options' present values as a JSON object, with _ in the names. One not given is null. */
void as_options_emit(const struct as_option *options, struct as_strbuf *out);
/* The same as lines of NAME=VALUE, with nothing after the sign if there is no value. */
void as_options_list(const struct as_option *options, struct as_strbuf *out);
/* Sets the options that `names` lists, up to a NULL, from such an object. Strings go in the pool.
 */
bool as_options_restore(const struct as_option *options, const cJSON *stored,
                       const char *const *names, struct as_mem_arena *pool, struct as_error *err);

/* For defaults that come in layers. The first makes every number and choice negative and "not
 * given". The second returns an option's name as the table spells it, if it has a value. The third
 * recalls only options that have none; with no `names`, all that the object holds. */
void as_options_unset(const struct as_option *options);
const char *as_options_given(const struct as_option *options, const char *name);
bool as_options_restore_unset(const struct as_option *options, const cJSON *stored, const char *const *names,
                     struct as_mem_arena *pool, struct as_error *err);

/* Takes away the values of the options that `names` lists, which are flags, texts, numbers or
 * choices. */
void as_options_clear(const struct as_option *options, const char *const *names);

#endif
