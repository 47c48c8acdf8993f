/* Any row of a delimited file by its number, though the file is larger than memory and gzipped.
 *
 * A first pass cuts the rows into windows and notes a hash of each. A row is then served from its
 * window's text, and a window that is not in memory is read again, from the top of the file if it
 * lies behind. The last two stay in memory from the first pass. What is read again must match its
 * hash, so whatever the first pass established about the rows holds for good.
 *
 *     as_windows_open; read up to the first row with `reader`; set what to keep;
 *     as_windows_scan until the end; as_windows_find and as_windows_row at will;
 *     as_windows_close, whatever happened
 */
#ifndef AS_TRAIN_DATA_WINDOWS_H
#define AS_TRAIN_DATA_WINDOWS_H

#include "core/range.h"
#include "formats/csv.h"

/* A window ends with the row that reaches either. */
#define AS_WINDOW_ROWS 65536
#define AS_WINDOW_BYTES (128 * AS_MIB)

struct as_window {
    struct as_range rows;
    int64_t line; /* of its first row */
    size_t bytes;
    uint64_t hash;
};

/* A window's text. */
struct as_page {
    struct as_text text;
    uint32_t *starts; /* of its rows */
    size_t count, capacity;
};

/* It may not be moved once open. */
struct as_windows {
    const char *path;
    struct as_input input;
    struct as_csv_reader reader;

    /* What to keep */
    bool has_first_row; /* the reader is on it, rather than just before it */
    size_t width;       /* of every row */
    const size_t *positions;
    size_t npositions;

    /* What the first pass found */
    struct as_window *windows;
    size_t count, capacity;
    int64_t rows, empty_rows; /* the second are passed over */

    struct as_page last[2], other; /* the first by a window's number modulo 2 */
    const struct as_window *in_other;
};

/* `path` must outlive the windows. A pipe is refused. A `delimiter` of 0 is found. */
bool as_windows_open(struct as_windows *windows, const char *path, int delimiter,
                     struct as_error *err);
void as_windows_close(struct as_windows *windows); /* zeroed is fine */

/* A row is its kept cells, one after another, each ending with a NUL. It is valid until the next
 * call of either. */
enum as_next as_windows_scan(struct as_windows *windows, const char **row, struct as_error *err);
const char *as_windows_row(struct as_windows *windows, const struct as_window *window,
                           int64_t number, struct as_error *err);

/* The window that holds the row of this number. */
const struct as_window *as_windows_find(const struct as_windows *windows, int64_t number);

/* Of all the kept cells. */
uint64_t as_windows_hash(const struct as_windows *windows);
/* The most memory that reading windows again will take. */
int64_t as_windows_bytes_to_come(const struct as_windows *windows);

#endif
