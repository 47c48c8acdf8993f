/* Parses --value-separator, and detects a column's separator from its cells. */
#include "sharding/dataset/value_separator.h"

#include "formats/csv_cells.h"

#include <ctype.h>
#include <string.h>

static const struct {
    const char *name;
    char mark;
} words[] = {{"none", '\0'}, {"space", ' '}, {"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}};

/* The option */

/* One item of the option, which is SEPARATOR or COLUMN=SEPARATOR. */
struct option_item {
    char column[128], mark;
};

static bool ends_item(char c)
{
    return c == ',' || c == '\0';
}

/* Returns the text after a separator that ends an item, or NULL. */
static const char *parse_mark(const char *text, char *mark)
{
    for (size_t i = 0; i < AS_COUNT(words); i++) {
        const size_t length = strlen(words[i].name);
        *mark = words[i].mark;
        if (strncmp(text, words[i].name, length) == 0 && ends_item(text[length]))
            return text + length;
    }
    *mark = *text;
    return *text && ends_item(text[1]) ? text + 1 : NULL;
}

/* Returns the start of the next item, or NULL if this one is malformed. */
static const char *parse_item(const char *text, struct option_item *item)
{
    const char *end = parse_mark(text, &item->mark);
    const size_t length = end ? 0 : strcspn(text, "=,");
    snprintf(item->column, sizeof item->column, "%.*s", (int)length, text);
    if (length > 0 && text[length] == '=')
        end = parse_mark(text + length + 1, &item->mark);
    return end ? end + (*end == ',') : NULL;
}

bool as_value_separator_check_option(const char *option, const struct as_list *columns,
                                     struct as_error *err)
{
    struct option_item item;
    for (const char *next = option; next && (*next || next == option);) {
        if (!(next = parse_item(next, &item)))
            return as_fail(err, AS_USAGE,
                           "--value-separator must be one character, or none, space, comma, "
                           "semicolon or tab, or a list like tags=space,city=none");
        bool is_found = !columns || !*item.column;
        for (size_t c = 0; !is_found && c < columns->count; c++)
            is_found = as_column_name_equal(item.column, columns->items[c]);
        if (!is_found)
            return as_fail(err, AS_BAD_INPUT,
                           "--value-separator: no categorical column is named \"%.80s\"",
                           item.column);
    }
    return true;
}

struct as_value_separator as_value_separator_choose(const char *option, const char *column,
                                                    const struct as_value_separator *stored)
{
    const enum as_column_type type = column ? as_column_type(column) : AS_UNTYPED;
    struct as_value_separator chosen = {.mark = AS_DEFAULT_SEPARATOR, .state = AS_SEPARATOR_OPEN};
    struct option_item item;
    if (stored)
        chosen = *stored;
    else if (type != AS_UNTYPED)
        chosen = (struct as_value_separator){
            .mark = type == AS_TOKEN_SEQ || type == AS_FLOAT_SEQ ? ' ' : '\0'};
    while (option && *option && (option = parse_item(option, &item))) {
        if (!*item.column)
            chosen = (struct as_value_separator){.mark = item.mark};
        else if (column && as_column_name_equal(item.column, column))
            return (struct as_value_separator){.mark = item.mark};
    }
    return chosen;
}

/* Detection */

/* The possible marks have a bit each, in this order. An earlier one is less likely inside a value,
 * so it is the one that separates a cell with several. */
static const char marks[] = "|^;, ";

static unsigned marks_in(const char *cell)
{
    static const unsigned char bits[256] = {['|'] = 1, ['^'] = 2, [';'] = 4, [','] = 8, [' '] = 16};
    unsigned found = 0;
    for (; *cell; cell++)
        found |= bits[(unsigned char)*cell];
    return found;
}

enum cell_reading { PROSE, EITHER, LIST };

/* Reads a cell as numbered ids with one prefix, such as 7 41 12 or N7 N41 N12. Two of them could be
 * a postcode or a decimal, and a few short groups could be a telephone number or 1 234 567. */
static enum cell_reading read_as_ids(const char *cell, char mark)
{
    const char gaps[] = {mark, ' ', '\0'}, *first = cell + strspn(cell, gaps);
    size_t prefix = 0, count = 0;
    bool is_grouped = true, is_padded = false;
    while (isalpha((unsigned char)first[prefix]) || first[prefix] == '_')
        prefix++;
    for (const char *at = first; *at; count++) {
        if (strncmp(at, first, prefix) != 0)
            return PROSE;
        const char *number = at + prefix + (at[prefix] == '-');
        const size_t digits = strspn(number, "0123456789");
        at = number + digits;
        at += strncmp(at, ".0", 2) == 0 ? 2 : 0;
        const size_t gap = strspn(at, gaps);
        if (digits == 0 || (*at && !memchr(at, mark, gap)))
            return PROSE;
        at += gap;
        is_grouped &= count == 0 || digits == 3 || digits == 4;
        is_padded |= *number == '0' && digits > 1 && digits <= 4;
    }
    if (mark == '^' || mark == ';')
        return count > 1 ? LIST : EITHER;
    return count > 2 && (prefix > 0 || !(is_padded || (is_grouped && count <= 4))) ? LIST : EITHER;
}

/* Reads a cell as names, such as Drama;Film Noir. Prose has other punctuation, or a space after the
 * mark. */
static enum cell_reading read_as_names(const char *cell, char mark)
{
    size_t count = 0;
    for (char before = mark; *cell; before = *cell++) {
        const bool is_in_name = (unsigned char)*cell >= 0x80 || isalnum((unsigned char)*cell) ||
                                strchr(before == mark ? "_-" : "_-.:/' ", *cell);
        if (!is_in_name && *cell != mark)
            return PROSE;
        count += is_in_name && before == mark;
    }
    return count > 1 ? LIST : EITHER;
}

static enum cell_reading read_cell(const char *cell, char mark)
{
    const enum cell_reading reading = mark == AS_DEFAULT_SEPARATOR ? LIST : read_as_ids(cell, mark);
    return reading == PROSE && (mark == '^' || mark == ';') ? read_as_names(cell, mark) : reading;
}

static void weigh_cell(struct as_value_separator *s, const char *cell, unsigned found, int64_t line)
{
    const char mark = marks[__builtin_ctz(found)];
    const enum cell_reading reading = read_cell(cell, mark);
    if (s->state == AS_SEPARATOR_OPEN && reading != PROSE && !(s->passed & found & -found)) {
        s->mark = mark;
        s->state = AS_SEPARATOR_LIKELY;
    }
    const bool is_own = mark == s->mark;
    if (is_own && reading == LIST) {
        s->state = AS_SEPARATOR_SHOWN;
        return;
    }
    const bool conflicts =
        s->state != AS_SEPARATOR_OPEN &&
        (is_own ? reading == PROSE
                : reading == LIST || strchr(marks, mark) < strchr(marks, s->mark));
    if (!s->unclear.mark || (conflicts && !s->has_conflict)) {
        snprintf(s->unclear.text, sizeof s->unclear.text, "%s", cell);
        s->unclear.mark = mark;
        s->unclear.line = line;
    }
    s->has_conflict |= conflicts;
    s->passed |= found;
}

void as_value_separator_detect(struct as_value_separator *separator, const char *cell, int64_t line)
{
    const bool has_bars =
        separator->state == AS_SEPARATOR_SHOWN && separator->mark == AS_DEFAULT_SEPARATOR;
    if (separator->state == AS_SEPARATOR_STATED || (has_bars && strchr(cell, separator->mark)))
        return;
    const unsigned found = marks_in(cell);
    if (found && *cell == '[' && cell[strlen(cell) - 1] == ']') /* a list, whatever the mark */
        separator->passed |= found & ~1U;
    else if (found)
        weigh_cell(separator, cell, found, line);
}

bool as_value_separator_check(const struct as_value_separator *separator, const char *file,
                              const char *column, struct as_error *err)
{
    if (!separator->unclear.mark ||
        (separator->state == AS_SEPARATOR_SHOWN && !separator->has_conflict))
        return true;
    char name[81], quoted[] = {'\'', separator->unclear.mark, '\'', '\0'};
    const char *word = quoted;
    for (size_t i = 0; i < AS_COUNT(words); i++)
        word = words[i].mark == separator->unclear.mark ? words[i].name : word;
    snprintf(name, sizeof name, "%s", column);
    for (char *c = name; *c; c++) /* so that it can be typed as it is shown */
        *c = (char)((unsigned char)*c < 0x80 && !isalnum((unsigned char)*c) ? '_' : *c);
    return as_fail(err, AS_BAD_INPUT,
                   "%s:%" PRId64 ": \"%s\" in column %.80s may be one value or several; give "
                   "--value-separator %s=none if it is one, or %s=%s if not (commas join such "
                   "settings, and a plain none keeps all other cells whole)",
                   file, separator->unclear.line, separator->unclear.text, column, name, name,
                   word);
}
