/* Lines and delimited text as people and spreadsheets save them: any line end, a byte-order mark,
 * UTF-16, quotes, spaces round cells, blank rows, and Excel's "sep=" line. Every reader of
 * such files has its lines cut into cells here. */
#ifndef AS_FORMATS_CSV_H
#define AS_FORMATS_CSV_H

#include "formats/csv_cells.h"
#include "formats/csv_delimiter.h"

#define AS_CSV_MAX_LINE_BYTES (64 * AS_MIB)

/* A title and notes may fill this many rows above a header. */
#define AS_CSV_MAX_TITLE_ROWS 20

/* Zero it and set `input`; set `delimiter` too, or it is found from the first lines. */
struct as_csv_reader {
    struct as_input *input;
    int delimiter;
    const struct as_observer *observer; /* if set, hears of the first quote that may be stray */
    int64_t line;                       /* where the latest line or row starts, from 1 */
    char **cells; /* of the latest row, trimmed and unquoted; valid until the next */
    size_t count;
    int64_t empty_rows, blank_lines; /* passed over on the way to the latest row, or to the end */

    int64_t lines_read;
    struct as_text text;
    size_t capacity;
};

/* The next row with a cell that is not empty. */
enum as_next as_csv_next_row(struct as_csv_reader *reader, struct as_error *err);
void as_csv_reader_free(struct as_csv_reader *reader);

/* The same in two steps, for files in which each line has its own delimiter. The first gives the
 * next line that holds anything, trimmed. The second makes the row from that line, or from one of
 * the row's own cells. */
enum as_next as_csv_next_line(struct as_csv_reader *reader, char **line, struct as_error *err);
bool as_csv_split(struct as_csv_reader *reader, const char *text, int delimiter,
                      struct as_error *err);

/* The row's cells up to the last that is not empty. */
size_t as_csv_row_width(const struct as_csv_reader *reader);
/* Fails unless the row has `expected` cells, not counting empty ones at its end. */
bool as_csv_check_width(const struct as_csv_reader *reader, size_t expected,
                              struct as_error *err);

/* Says that what stands above the latest row was taken for a title. */
void as_csv_warn_title_skipped(const struct as_csv_reader *reader, const struct as_observer *observer);

/* Puts the file and line before a message, and is false. */
#define as_fail_at_row(reader, err)                                                                \
    as_fail_at(err, "%s:%" PRId64, (reader)->input->name, (reader)->line)

#endif
