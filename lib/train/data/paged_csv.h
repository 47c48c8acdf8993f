/* Random access by row number to a delimited file, which may be gzipped and larger than memory.
 *
 * A first scan divides the rows into pages and hashes each page. The last two pages stay in memory,
 * and one more buffer holds whichever other page was needed last. A page is reloaded by reading on
 * through the file, or from its start if the page lies behind the reader. A reloaded page must
 * match its hash, so whatever the scan validated remains true.
 *
 *     as_paged_csv_open(&csv, path, 0, err);
 *     ... read up to the first row with csv.reader, and set the fields under "What to keep" ...
 *     while (as_paged_csv_scan(&csv, &row, err) == AS_NEXT_ITEM) ...
 *     row = as_paged_csv_row(&csv, as_paged_csv_find(&csv, number), number, err);
 *     as_paged_csv_close(&csv);  // after a failure too
 */
#ifndef AS_TRAIN_DATA_PAGED_CSV_H
#define AS_TRAIN_DATA_PAGED_CSV_H

#include "core/range.h"
#include "formats/csv.h"

/* A page ends with the row that reaches either limit. */
#define AS_CSV_PAGE_ROWS 65536
#define AS_CSV_PAGE_BYTES (128 * AS_MIB)

struct as_csv_page {
    struct as_range rows;
    int64_t line; /* of its first row */
    size_t bytes;
    uint64_t hash;
};

/* The text of a page that is in memory. */
struct as_page_buffer {
    struct as_strbuf text;
    uint32_t *starts; /* of its rows */
    size_t count, capacity;
};

/* It must not move once open. */
struct as_paged_csv {
    const char *path;
    struct as_input input;
    struct as_csv_reader reader;

    /* What to keep */
    bool has_first_row;    /* the reader has already read it */
    size_t width;          /* of every row */
    struct as_list header; /* rows that repeat it are skipped, and so are comments */
    const size_t *positions;
    size_t npositions;

    /* What the scan found */
    struct as_csv_page *pages;
    size_t count, capacity;
    int64_t rows, empty_rows, other_rows; /* the last two are skipped */

    struct as_page_buffer last[2], reloaded; /* `last` is indexed by page number modulo 2 */
    const struct as_csv_page *reloaded_page;
};

/* `path` must outlive `csv`, and cannot be a pipe. A `delimiter` of 0 means that it is detected. */
bool as_paged_csv_open(struct as_paged_csv *csv, const char *path, int delimiter,
                       struct as_error *err);
/* Opens a file that only `reader` will read, with its empty rows. It may be a pipe, which cannot be
 * tried again, so a pipe's delimiter is detected if its first line lacks this one. */
bool as_paged_csv_open_once(struct as_paged_csv *csv, const char *path, int delimiter,
                            struct as_error *err);
void as_paged_csv_close(struct as_paged_csv *csv); /* zeroed is fine */

/* Whether it is the standard input, a pipe or a device, and so can be read only once. */
bool as_path_is_pipe(const char *path);

/* Whether the reader's row is a comment, or repeats the header. */
bool as_paged_csv_skips_row(const struct as_paged_csv *csv);

/* A row is its kept cells, each ending with a NUL. It is valid until the next call of either
 * function. */
enum as_next as_paged_csv_scan(struct as_paged_csv *csv, const char **row, struct as_error *err);
const char *as_paged_csv_row(struct as_paged_csv *csv, const struct as_csv_page *page,
                             int64_t number, struct as_error *err);

/* Returns the page that holds this row. */
const struct as_csv_page *as_paged_csv_find(const struct as_paged_csv *csv, int64_t number);

/* Returns a hash of all the kept cells. */
uint64_t as_paged_csv_hash(const struct as_paged_csv *csv);
/* Returns the most memory that reloading pages will allocate. */
int64_t as_paged_csv_pending_bytes(const struct as_paged_csv *csv);

#endif
