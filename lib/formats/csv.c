/* Reads lines of delimited text and splits them into cells, in place. */
#include "formats/csv.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Returns the first LF, CR or NUL, or else `end`. It looks a little way ahead at a time, so that a
 * file with no LF is not searched to its end for every line. */
static const char *find_line_end(const char *at, const char *end)
{
    enum { WINDOW = 512 };
    for (; at < end; at += WINDOW) {
        const size_t window = AS_MIN((size_t)(end - at), WINDOW);
        const char *lf = memchr(at, '\n', window);
        const size_t length = strnlen(at, lf ? (size_t)(lf - at) : window);
        const char *cr = memchr(at, '\r', length);
        if (cr || length < WINDOW)
            return cr ? cr : at + length;
    }
    return end;
}

/* Appends the next physical line to the reader's text, without its line ending. */
static enum as_next read_line(struct as_csv_reader *r, struct as_error *err)
{
    struct as_input *input = r->input;
    for (bool begun = false;; begun = true) {
        if (!as_input_fill(input, 1, err))
            return AS_NEXT_FAILED;
        if (as_input_available(input) == 0 && !begun)
            return AS_NEXT_END;
        const char *stop = find_line_end(input->next, input->end);
        bool ended = stop < input->end || as_input_available(input) == 0;
        char end = (char)(stop < input->end ? *stop : '\n');
        as_strbuf_add(&r->text, input->next, (size_t)(stop - input->next));
        input->next = stop + (stop < input->end);

        if (end == '\0' || r->text.length > AS_CSV_MAX_LINE_BYTES) {
            as_error_set(err, AS_BAD_INPUT, "%s:%" PRId64 ": %s", input->name, r->line,
                         end ? "the line is over the limit of 64 MiB, or a quote is never closed"
                             : "a NUL byte; this is not text. If it is packed (but for gzip) or "
                               "binary, such as Parquet, unpack it or save it as CSV");
            return AS_NEXT_FAILED;
        }
        if (!as_strbuf_ok(&r->text, err) || (end == '\r' && !as_input_fill(input, 1, err)))
            return AS_NEXT_FAILED;
        if (end == '\r' && as_input_available(input) > 0 && *input->next == '\n')
            input->next++;
        if (ended) {
            r->lines_read++;
            return AS_NEXT_ITEM;
        }
    }
}

/* Replaces the reader's text with `part`, which points into it. */
static void keep_only(struct as_csv_reader *r, const char *part)
{
    const size_t length = strlen(part);
    memmove(r->text.data, part, length);
    as_strbuf_truncate(&r->text, length);
}

static bool is_code_fence(const char *line)
{
    if (strncmp(line, "```", 3) != 0)
        return false;
    for (line += 3; isalpha((unsigned char)*line);)
        line++;
    return line[strspn(line, " ")] == '\0';
}

/* Reads the next line that is not blank, a Markdown code fence or Excel's "sep=" line. */
static enum as_next next_content_line(struct as_csv_reader *r, struct as_error *err)
{
    if (!as_input_expect_text(r->input, err))
        return AS_NEXT_FAILED;
    for (;;) {
        as_strbuf_truncate(&r->text, 0);
        r->line = r->lines_read + 1;
        enum as_next next = read_line(r, err);
        if (next != AS_NEXT_ITEM)
            return next;
        const char *line = r->text.data;
        if (strncmp(line, BYTE_ORDER_MARK, 3) == 0) /* left by concatenating files */
            keep_only(r, line + 3);
        if (r->line == 1 && strncmp(line, "sep=", 4) == 0 && r->text.length == 5)
            r->delimiter = (unsigned char)line[4];
        else if (line[strspn(line, r->delimiter == '\t' ? " " : " \t")] == '\0')
            r->blank_lines++;
        else if (!is_code_fence(line))
            return AS_NEXT_ITEM;
    }
}

enum as_next as_csv_next_line(struct as_csv_reader *reader, char **line, struct as_error *err)
{
    enum as_next next = next_content_line(reader, err);
    if (next == AS_NEXT_ITEM)
        *line = as_trim(reader->text.data);
    return next;
}

static bool is_padding(const struct as_csv_reader *r, char c)
{
    return (c == ' ' || c == '\t') && c != r->delimiter;
}

/* Copies a quoted cell from *from to *to, reading further lines while its quote is open. */
static bool unquote(struct as_csv_reader *r, size_t *from, size_t *to, struct as_error *err)
{
    for (size_t at = *from + 1;; at++) {
        if (at == r->text.length) {
            as_strbuf_putc(&r->text, '\n');
            enum as_next next = read_line(r, err);
            if (next == AS_NEXT_END)
                as_error_set(err, AS_BAD_INPUT, "%s:%" PRId64 ": a quote is never closed",
                             r->input->name, r->line);
            if (next != AS_NEXT_ITEM)
                return false;
        }
        char *text = r->text.data;
        if (text[at] == '"' && text[++at] != '"') {
            *from = at;
            while (is_padding(r, text[at]))
                at++;
            const bool ends_cell = as_delimiter_match(r->delimiter, text + *from) ||
                                   as_delimiter_match(r->delimiter, text + at) || text[at] == '\0';
            if (r->lines_read == r->line || ends_cell)
                return true;
            return as_fail(err, AS_BAD_INPUT,
                           "%s:%" PRId64
                           ": a quote opens here and ends inside a cell on line %" PRId64
                           "; remove it, or double it inside quotes",
                           r->input->name, r->line, r->lines_read);
        }
        text[(*to)++] = text[at];
    }
}

/* Two stray quotes merge the rows between them into one cell. That is valid CSV, but the cell then
 * has a full row's delimiters for each of its line endings, which gives it away. */
static void warn_of_stray_quotes(struct as_csv_reader *r)
{
    for (char **cell = r->cells; r->observer && cell < r->cells + r->count; cell++) {
        size_t newlines = 0, delimiters = 0;
        for (const char *c = *cell; *c; c += AS_MAX(as_delimiter_match(r->delimiter, c), 1)) {
            newlines += *c == '\n';
            delimiters += as_delimiter_match(r->delimiter, c) > 0;
        }
        if (newlines == 0 || delimiters != newlines * (r->count - 1))
            continue;
        as_warn(r->observer,
                "%s:%" PRId64 ": quotes make one row of this line and those up to %" PRId64
                "; if they are rows of their own, remove the quotes",
                r->input->name, r->line, r->lines_read);
        r->observer = NULL;
    }
}

/* Rewrites the text in place as NUL-terminated cells, and points `cells` at them. */
static bool split(struct as_csv_reader *r, struct as_error *err)
{
    const int delimiter = r->delimiter;
    size_t from = 0, to = 0;
    r->count = 0;
    for (bool more = true; more; r->count++) {
        while (is_padding(r, r->text.data[from]))
            from++;
        size_t start = to;
        if (r->count == 0)
            r->starts_with_quote = r->text.data[from] == '"';
        if (r->text.data[from] == '"' && !unquote(r, &from, &to, err))
            return false;
        char *text = r->text.data;
        size_t delimiter_length;
        while (!(delimiter_length = as_delimiter_match(delimiter, text + from)) &&
               text[from] != '\0')
            text[to++] = text[from++];
        while (to > start && is_padding(r, text[to - 1]))
            to--;
        more = delimiter_length > 0;
        from += delimiter_length;
        text[to++] = '\0';
    }
    if (!AS_GROW(r->cells, r->capacity, r->count, err))
        return false;
    char **cells = r->cells;
    for (char *cell = r->text.data; cells < r->cells + r->count; cell += strlen(cell) + 1)
        *cells++ = *cell == ' ' ? cell + strspn(cell, " ") : cell;
    if (r->lines_read > r->line)
        warn_of_stray_quotes(r);
    return true;
}

bool as_csv_split(struct as_csv_reader *reader, const char *text, int delimiter,
                  struct as_error *err)
{
    keep_only(reader, text);
    reader->delimiter = delimiter;
    return split(reader, err);
}

enum as_next as_csv_next_row(struct as_csv_reader *reader, struct as_error *err)
{
    if (!reader->delimiter && !as_delimiter_detect(reader->input, 0, &reader->delimiter, err))
        return AS_NEXT_FAILED;
    enum as_next next;
    reader->empty_rows = reader->blank_lines = 0;
    for (; (next = next_content_line(reader, err)) == AS_NEXT_ITEM; reader->empty_rows++) {
        if (!split(reader, err))
            return AS_NEXT_FAILED;
        if (reader->keeps_empty_rows || as_csv_row_width(reader) > 0)
            return AS_NEXT_ITEM;
    }
    return next;
}

void as_csv_reader_free(struct as_csv_reader *reader)
{
    as_strbuf_free(&reader->text);
    free(reader->cells);
    reader->cells = NULL;
}

size_t as_csv_row_width(const struct as_csv_reader *reader)
{
    size_t width = reader->count;
    while (width > 0 && *reader->cells[width - 1] == '\0')
        width--;
    return width;
}

bool as_csv_check_width(const struct as_csv_reader *reader, size_t expected, struct as_error *err)
{
    const size_t count = AS_MAX(as_csv_row_width(reader), AS_MIN(reader->count, expected));
    if (count == expected)
        return true;
    as_error_set(err, AS_BAD_INPUT, "the row has %zu cell%s, but the file has %zu column%s", count,
                 AS_PLURAL(count), expected, AS_PLURAL(expected));
    return as_fail_at_row(reader, err);
}

bool as_csv_copy_row(const struct as_csv_reader *reader, size_t count, struct as_mem_arena *arena,
                     struct as_list *copy, struct as_error *err)
{
    bool ok = AS_ARENA_NEW(arena, copy->items, count, err);
    for (size_t i = 0; ok && i < count; i++)
        ok = (copy->items[i] = as_mem_arena_format(arena, err, "%s", reader->cells[i]));
    copy->count = ok ? count : 0;
    return ok;
}

bool as_csv_repeats_header(const struct as_csv_reader *reader, struct as_list header)
{
    bool is_same = header.count > 1 && reader->count >= header.count;
    for (size_t i = 0; is_same && i < header.count; i++)
        is_same = as_utf8_casecmp(reader->cells[i], header.items[i]) == 0;
    return is_same;
}

bool as_csv_is_comment(const struct as_csv_reader *reader, size_t width)
{
    const char *first = reader->cells[0];
    return *first == '#' && !reader->starts_with_quote &&
           (first[1] == ' ' || reader->count < width);
}

void as_csv_warn_title_skipped(const struct as_csv_reader *reader,
                               const struct as_observer *observer)
{
    as_warn(observer, "%s:%" PRId64 ": the data start here; skipping the lines above as a title",
            reader->input->name, reader->line);
}
