/* Parses a command line from one table of options, which also generates --help.
 *
 * `--x v`, `--x=v`, `-e 3`, `-e3`, `-e=3` and `--flag=False` are all accepted, and `--` ends the
 * options. In names, - and _ are equal, and abbreviations are not accepted. If an option is
 * repeated the last value wins, but repeating a list is an error.
 *
 * A variable's value before parsing is its default, which the help shows. A value outside the
 * option's range means "not given", and is not shown. */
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
    bool may_be_empty; /* a text option accepts "" */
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
#define AS_OPT_INT(letter, name, variable, lowest, highest, help)                                  \
    AS_OPT_(AS_OPTION_INT, letter, name, "N", help, .to.integer = (variable), .min = (lowest),     \
            .max = (double)(highest))
#define AS_OPT_REAL(letter, name, variable, lowest, highest, help)                                 \
    AS_OPT_(AS_OPTION_REAL, letter, name, "X", help, .to.real = (variable), .min = (lowest),       \
            .max = (highest))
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

/* Sets the options' variables, unless --help or --version is given. `typed` receives the
 * NULL-terminated names of the options that were given, except for flags set to false. */
enum as_request as_options_parse(const struct as_command *command, int argc, char **argv,
                                 const char *typed[AS_MAX_OPTIONS], struct as_error *err);
void as_options_help(const struct as_command *command, struct as_strbuf *help);

/* Writes the options' current values as a JSON object, with _ in names. An unset value is null. */
void as_options_emit(const struct as_option *options, struct as_strbuf *out);
/* Writes them as lines of NAME=VALUE, where an unset value is empty. */
void as_options_list(const struct as_option *options, struct as_strbuf *out);
/* Sets the options in the NULL-terminated `names` from an object that as_options_emit wrote.
 * Strings are copied into the arena. */
bool as_options_restore(const struct as_option *options, const cJSON *stored,
                        const char *const *names, struct as_mem_arena *arena, struct as_error *err);

/* For layered defaults. Marks every number and choice as not given, by making it negative. */
void as_options_unset(const struct as_option *options);
/* Returns the option's name as the table spells it if it has a value, and otherwise NULL. */
const char *as_options_given(const struct as_option *options, const char *name);
/* Restores only the options that have no value. NULL `names` means every member of `stored`. */
bool as_options_restore_unset(const struct as_option *options, const cJSON *stored,
                              const char *const *names, struct as_mem_arena *arena,
                              struct as_error *err);

/* Unsets the options in `names`, which must be flags, texts, numbers or choices. */
void as_options_clear(const struct as_option *options, const char *const *names);

#endif
