#include "train/data/paged_csv.h"

#include "core/alloc.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool start_reading(struct as_paged_csv *w, int delimiter, struct as_error *err)
{
    struct stat status;
    w->reader = (struct as_csv_reader){&w->input, delimiter};
    if (strcmp(w->path, "-") == 0 ||
        (stat(w->path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)))
        return as_fail(err, AS_BAD_INPUT,
                       "%s is a pipe or a device, but a log is read more than once; save it to a "
                       "file, which may be gzipped",
                       strcmp(w->path, "-") == 0 ? "<stdin>" : w->path);
    return as_input_open(&w->input, w->path, err);
}

static void stop_reading(struct as_paged_csv *w)
{
    as_csv_reader_free(&w->reader);
    as_input_close(&w->input);
}

bool as_paged_csv_open(struct as_paged_csv *windows, const char *path, int delimiter,
                     struct as_error *err)
{
    *windows = (struct as_paged_csv){path};
    return start_reading(windows, delimiter, err);
}

static void free_page(struct as_page_buffer *page)
{
    as_text_free(&page->text);
    free(page->starts);
}

void as_paged_csv_close(struct as_paged_csv *windows)
{
    stop_reading(windows);
    free_page(&windows->last[0]);
    free_page(&windows->last[1]);
    free_page(&windows->other);
    free(windows->windows);
    *windows = (struct as_paged_csv){0};
}

static void clear_page(struct as_page_buffer *page)
{
    as_text_cut(&page->text, 0);
    page->count = 0;
}

static bool keep_row(const struct as_paged_csv *w, struct as_page_buffer *page, struct as_error *err)
{
    if (!as_csv_check_width(&w->reader, w->width, err))
        return false;
    uint32_t *starts = as_grow(page->starts, &page->capacity, page->count + 1, sizeof *starts, err);
    if (!starts)
        return false;
    page->starts = starts;
    starts[page->count++] = (uint32_t)page->text.length;
    for (size_t i = 0; i < w->npositions; i++) {
        const char *cell = w->reader.cells[w->positions[i]];
        as_text_add(&page->text, cell, strlen(cell) + 1);
    }
    return as_text_ok(&page->text, err);
}

/* By words, since as_hash_bytes would take as long as the parsing. */
static uint64_t hash_page(const struct as_page_buffer *page)
{
    const size_t whole = page->text.length / 8 * 8;
    uint64_t hash = as_hash_bytes(page->text.data + whole, page->text.length - whole), word;
    for (size_t at = 0; at < whole; at += sizeof word) {
        memcpy(&word, page->text.data + at, sizeof word);
        hash = as_mix((hash + AS_GOLDEN) ^ word);
    }
    return hash;
}

static void seal_window(struct as_paged_csv *w)
{
    if (w->count > 0)
        w->windows[w->count - 1].hash = hash_page(&w->last[(w->count - 1) % 2]);
}

static bool is_full(const struct as_csv_page *window)
{
    return as_range_size(window->rows) == AS_CSV_PAGE_ROWS || window->bytes >= AS_CSV_PAGE_BYTES;
}

static bool begin_window(struct as_paged_csv *w, struct as_error *err)
{
    struct as_csv_page *all = as_grow(w->windows, &w->capacity, w->count + 1, sizeof *all, err);
    if (!all)
        return false;
    w->windows = all;
    seal_window(w);
    clear_page(&w->last[w->count % 2]);
    all[w->count++] = (struct as_csv_page){{w->rows, w->rows}, w->reader.line};
    return true;
}

enum as_next as_paged_csv_scan(struct as_paged_csv *windows, const char **row, struct as_error *err)
{
    struct as_paged_csv *w = windows;
    if (w->rows > 0 || !w->has_first_row) {
        enum as_next next = as_csv_next_row(&w->reader, err);
        w->empty_rows += w->reader.empty_rows;
        if (next == AS_NEXT_END) {
            seal_window(w);
            stop_reading(w);
        }
        if (next != AS_NEXT_ITEM)
            return next;
    }
    if ((w->count == 0 || is_full(&w->windows[w->count - 1])) && !begin_window(w, err))
        return AS_NEXT_FAILED;
    struct as_csv_page *window = &w->windows[w->count - 1];
    struct as_page_buffer *page = &w->last[(w->count - 1) % 2];
    if (!keep_row(w, page, err))
        return AS_NEXT_FAILED;
    *row = page->text.data + window->bytes;
    window->rows.end = ++w->rows;
    window->bytes = page->text.length;
    return AS_NEXT_ITEM;
}

static bool read_again(struct as_paged_csv *w, const struct as_csv_page *window, struct as_error *err)
{
    struct as_page_buffer *page = &w->other;
    const size_t rows = (size_t)as_range_size(window->rows);
    if (!w->input.state || w->reader.line >= window->line) {
        stop_reading(w);
        if (!start_reading(w, w->reader.delimiter, err))
            return false;
    }
    clear_page(page);
    enum as_next next = AS_NEXT_ITEM;
    while (page->count < rows && page->text.length < window->bytes &&
           (next = as_csv_next_row(&w->reader, err)) == AS_NEXT_ITEM)
        if (w->reader.line >= window->line && !keep_row(w, page, err))
            return false;
    return next != AS_NEXT_FAILED &&
           ((page->count == rows && page->text.length == window->bytes &&
             hash_page(page) == window->hash) ||
            as_fail(err, AS_BAD_INPUT, "the rows from line %" PRId64 " on are not as they were",
                    window->line));
}

const char *as_paged_csv_row(struct as_paged_csv *windows, const struct as_csv_page *window,
                           int64_t number, struct as_error *err)
{
    const size_t position = (size_t)(window - windows->windows);
    const struct as_page_buffer *page =
        position + 2 >= windows->count ? &windows->last[position % 2] : &windows->other;
    if (page == &windows->other && windows->in_other != window) {
        windows->in_other = read_again(windows, window, err) ? window : NULL;
        if (!windows->in_other) {
            stop_reading(windows);
            if (err->code == AS_BAD_INPUT)
                as_error_prefix(err, "%s has changed since it was first read", windows->path);
            return NULL;
        }
    }
    return page->text.data + page->starts[number - window->rows.first];
}

static int compare_to_window(const void *number, const void *window)
{
    const struct as_range rows = ((const struct as_csv_page *)window)->rows;
    return (*(const int64_t *)number >= rows.end) - (*(const int64_t *)number < rows.first);
}

const struct as_csv_page *as_paged_csv_find(const struct as_paged_csv *windows, int64_t number)
{
    return bsearch(&number, windows->windows, windows->count, sizeof *windows->windows,
                   compare_to_window);
}

uint64_t as_paged_csv_hash(const struct as_paged_csv *windows)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < windows->count; i++)
        hash = as_hash(hash, windows->windows[i].hash);
    return hash;
}

int64_t as_paged_csv_pending_bytes(const struct as_paged_csv *windows)
{
    const int64_t reader = AS_MIB; /* with zlib, and rows of any ordinary length */
    size_t most = 0;
    for (size_t i = 0; i + 2 < windows->count; i++)
        most = AS_MAX(most, windows->windows[i].bytes + AS_CSV_PAGE_ROWS * sizeof(uint32_t));
    return most > 0 ? (int64_t)most + reader : 0;
}
