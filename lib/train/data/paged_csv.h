/* Any row of a delimited file by its number, though the file is larger than memory and gzipped.
 *
 * A first pass cuts the rows into windows and notes a hash of each. A row is then served from its
 * window's text, and a window that is not in memory is read again, from the top of the file if it
 * lies behind. The last two stay in memory from the first pass. What is read again must match its
 * hash, so whatever the first pass established about the rows holds for good.
 *
 *     as_paged_csv_open; read up to the first row with `reader`; set what to keep;
 *     as_paged_csv_scan until the end; as_paged_csv_find and as_paged_csv_row at will;
 *     as_paged_csv_close, whatever happened
 */
#ifndef AS_TRAIN_DATA_PAGED_CSV_H
#define AS_TRAIN_DATA_PAGED_CSV_H

#include "core/range.h"
#include "formats/csv.h"

/* A window ends with the row that reaches either. */
#define AS_CSV_PAGE_ROWS 65536
#define AS_CSV_PAGE_BYTES (128 * AS_MIB)

struct as_csv_page {
    struct as_range rows;
    int64_t line; /* of its first row */
    size_t bytes;
    uint64_t hash;
};

/* A window's text. */
struct as_page_buffer {
    struct as_text text;
    uint32_t *starts; /* of its rows */
    size_t count, capacity;
};

/* It may not be moved once open. */
struct as_paged_csv {
    const char *path;
    struct as_input input;
    struct as_csv_reader reader;

    /* What to keep */
    bool has_first_row; /* the reader is on it, rather than just before it */
    size_t width;       /* of every row */
    const size_t *positions;
    size_t npositions;

    /* What the first pass found */
    struct as_csv_page *windows;
    size_t count, capacity;
    int64_t rows, empty_rows; /* the second are passed over */

    struct as_page_buffer last[2], other; /* the first by a window's number modulo 2 */
    const struct as_csv_page *in_other;
};

/* `path` must outlive the windows. A pipe is refused. A `delimiter` of 0 is found. */
bool as_paged_csv_open(struct as_paged_csv *windows, const char *path, int delimiter,
                     struct as_error *err);
void as_paged_csv_close(struct as_paged_csv *windows); /* zeroed is fine */

/* A row is its kept cells, one after another, each ending with a NUL. It is valid until the next
 * call of either. */
enum as_next as_paged_csv_scan(struct as_paged_csv *windows, const char **row, struct as_error *err);
const char *as_paged_csv_row(struct as_paged_csv *windows, const struct as_csv_page *window,
                           int64_t number, struct as_error *err);

/* The window that holds the row of this number. */
const struct as_csv_page *as_paged_csv_find(const struct as_paged_csv *windows, int64_t number);

/* Of all the kept cells. */
uint64_t as_paged_csv_hash(const struct as_paged_csv *windows);
/* The most memory that reading windows again will take. */
int64_t as_paged_csv_pending_bytes(const struct as_paged_csv *windows);

#endif
