/* Reads CSV and other delimited text as people and spreadsheets save it: with any line ending, a
 * byte-order mark, UTF-16, quotes, spaces around cells, blank rows, or Excel's "sep=" line.
 *
 *     struct as_csv_reader reader = {.input = &input};
 *     while (as_csv_next_row(&reader, err) == AS_NEXT_ITEM)
 *         use(reader.cells, reader.count);
 *     as_csv_reader_free(&reader);
 */
#ifndef AS_FORMATS_CSV_H
#define AS_FORMATS_CSV_H

#include "core/names.h"
#include "formats/csv_cells.h"
#include "formats/csv_delimiter.h"

#define AS_CSV_MAX_LINE_BYTES (64 * AS_MIB)

/* A title and notes may fill this many rows above a header. */
#define AS_CSV_MAX_TITLE_ROWS 20
#define AS_NO_COLUMN SIZE_MAX /* the position of a column that a file lacks */

/* Zero-initialize it and set `input`. If `delimiter` is 0, it is detected from the first lines. */
struct as_csv_reader {
    struct as_input *input;
    int delimiter;
    const struct as_observer *observer; /* if set, warned of the first suspicious quote */
    bool keeps_empty_rows;              /* rows whose cells are all empty are not skipped */
    int64_t line;                       /* where the current line or row starts, from 1 */
    char **cells;                       /* trimmed and unquoted; valid until the next row is read */
    size_t count;
    bool starts_with_quote;
    int64_t empty_rows, blank_lines; /* skipped by the last call of as_csv_next_row */

    int64_t lines_read;
    struct as_strbuf text;
    size_t capacity;
};

/* Reads the next row that has a non-empty cell, unless empty rows are kept. */
enum as_next as_csv_next_row(struct as_csv_reader *reader, struct as_error *err);
void as_csv_reader_free(struct as_csv_reader *reader);

/* The same in two steps, for files in which each line has its own delimiter. The first returns the
 * next non-blank line, trimmed. The second splits `text` into the reader's cells, where `text` is
 * that line or one of the current cells. */
enum as_next as_csv_next_line(struct as_csv_reader *reader, char **line, struct as_error *err);
bool as_csv_split(struct as_csv_reader *reader, const char *text, int delimiter,
                  struct as_error *err);

/* The number of cells in the row, not counting trailing empty ones. */
size_t as_csv_row_width(const struct as_csv_reader *reader);
/* Fails unless the row has `expected` cells. Extra cells are allowed if they are empty. */
bool as_csv_check_width(const struct as_csv_reader *reader, size_t expected, struct as_error *err);

/* Copies the row's first `count` cells. */
bool as_csv_copy_row(const struct as_csv_reader *reader, size_t count, struct as_mem_arena *arena,
                     struct as_list *copy, struct as_error *err);
/* Whether the row repeats a header of several columns, as concatenated files do. */
bool as_csv_repeats_header(const struct as_csv_reader *reader, struct as_list header);
/* Whether the row is a comment among rows of `width` cells. It starts with #, and then has a space
 * or too few cells, since a value may start with # too. */
bool as_csv_is_comment(const struct as_csv_reader *reader, size_t width);

/* Warns that the lines above the current row were skipped as a title. */
void as_csv_warn_title_skipped(const struct as_csv_reader *reader,
                               const struct as_observer *observer);

/* Prefixes the error with the file and line, and evaluates to false. */
#define as_fail_at_row(reader, err)                                                                \
    as_fail_at(err, "%s:%" PRId64, (reader)->input->name, (reader)->line)

#endif
