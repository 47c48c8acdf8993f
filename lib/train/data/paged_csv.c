/* Scans a delimited file into pages, and reloads pages on demand. */
#include "train/data/paged_csv.h"

#include "core/alloc.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool as_path_is_pipe(const char *path)
{
    struct stat status;
    return strcmp(path, "-") == 0 ||
           (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

static bool start_reading(struct as_paged_csv *csv, int delimiter, struct as_error *err)
{
    csv->reader = (struct as_csv_reader){.input = &csv->input, .delimiter = delimiter};
    if (as_path_is_pipe(csv->path))
        return as_fail(err, AS_BAD_INPUT,
                       "%s is a pipe or a device, but a log is read more than once; save it to a "
                       "file, which may be gzipped",
                       strcmp(csv->path, "-") == 0 ? "<stdin>" : csv->path);
    return as_input_open(&csv->input, csv->path, err);
}

static void stop_reading(struct as_paged_csv *csv)
{
    as_csv_reader_free(&csv->reader);
    as_input_close(&csv->input);
}

bool as_paged_csv_open(struct as_paged_csv *csv, const char *path, int delimiter,
                       struct as_error *err)
{
    *csv = (struct as_paged_csv){.path = path};
    return start_reading(csv, delimiter, err);
}

bool as_paged_csv_open_once(struct as_paged_csv *csv, const char *path, int delimiter,
                            struct as_error *err)
{
    enum { FIRST_BYTES = 4096 };
    struct as_input *input = &csv->input;
    *csv = (struct as_paged_csv){
        .path = path, .reader = {.input = input, .delimiter = delimiter, .keeps_empty_rows = true}};
    if (!as_input_open(input, path, err) || !as_input_expect_text(input, err) ||
        !as_input_fill(input, FIRST_BYTES, err))
        return false;
    const char *end = memchr(input->next, '\n', as_input_available(input));
    if (as_path_is_pipe(path) && end &&
        !memchr(input->next, delimiter, (size_t)(end - input->next)))
        csv->reader.delimiter = 0;
    return true;
}

static void free_buffer(struct as_page_buffer *buffer)
{
    as_strbuf_free(&buffer->text);
    free(buffer->starts);
}

void as_paged_csv_close(struct as_paged_csv *csv)
{
    stop_reading(csv);
    free_buffer(&csv->last[0]);
    free_buffer(&csv->last[1]);
    free_buffer(&csv->reloaded);
    free(csv->pages);
    *csv = (struct as_paged_csv){0};
}

static void clear_buffer(struct as_page_buffer *buffer)
{
    as_strbuf_truncate(&buffer->text, 0);
    buffer->count = 0;
}

static bool keep_row(const struct as_paged_csv *csv, struct as_page_buffer *buffer,
                     struct as_error *err)
{
    if (!as_csv_check_width(&csv->reader, csv->width, err))
        return false;
    uint32_t *starts =
        as_grow(buffer->starts, &buffer->capacity, buffer->count + 1, sizeof *starts, err);
    if (!starts)
        return false;
    buffer->starts = starts;
    starts[buffer->count++] = (uint32_t)buffer->text.length;
    for (size_t i = 0; i < csv->npositions; i++) {
        const char *cell = csv->reader.cells[csv->positions[i]];
        as_strbuf_add(&buffer->text, cell, strlen(cell) + 1);
    }
    return as_strbuf_ok(&buffer->text, err);
}

/* Hashes 8 bytes at a time, since as_hash_bytes would take as long as the parsing. */
static uint64_t hash_buffer(const struct as_page_buffer *buffer)
{
    const size_t whole = buffer->text.length / 8 * 8;
    uint64_t hash = as_hash_bytes(buffer->text.data + whole, buffer->text.length - whole), word;
    for (size_t at = 0; at < whole; at += sizeof word) {
        memcpy(&word, buffer->text.data + at, sizeof word);
        hash = as_mix((hash + AS_GOLDEN_GAMMA) ^ word);
    }
    return hash;
}

static void finish_page(struct as_paged_csv *csv)
{
    if (csv->count > 0)
        csv->pages[csv->count - 1].hash = hash_buffer(&csv->last[(csv->count - 1) % 2]);
}

static bool is_full(const struct as_csv_page *page)
{
    return as_range_size(page->rows) == AS_CSV_PAGE_ROWS || page->bytes >= AS_CSV_PAGE_BYTES;
}

static bool begin_page(struct as_paged_csv *csv, struct as_error *err)
{
    struct as_csv_page *all = as_grow(csv->pages, &csv->capacity, csv->count + 1, sizeof *all, err);
    if (!all)
        return false;
    csv->pages = all;
    finish_page(csv);
    clear_buffer(&csv->last[csv->count % 2]);
    all[csv->count++] = (struct as_csv_page){.rows = {.first = csv->rows, .end = csv->rows},
                                             .line = csv->reader.line};
    return true;
}

bool as_paged_csv_skips_row(const struct as_paged_csv *csv)
{
    return as_csv_is_comment(&csv->reader, csv->width) ||
           as_csv_repeats_header(&csv->reader, csv->header);
}

enum as_next as_paged_csv_scan(struct as_paged_csv *csv, const char **row, struct as_error *err)
{
    for (bool has_row = csv->rows == 0 && csv->has_first_row; !has_row;) {
        enum as_next next = as_csv_next_row(&csv->reader, err);
        csv->empty_rows += csv->reader.empty_rows;
        if (next == AS_NEXT_END) {
            finish_page(csv);
            stop_reading(csv);
        }
        if (next != AS_NEXT_ITEM)
            return next;
        has_row = !as_paged_csv_skips_row(csv);
        csv->other_rows += !has_row;
    }
    if ((csv->count == 0 || is_full(&csv->pages[csv->count - 1])) && !begin_page(csv, err))
        return AS_NEXT_FAILED;
    struct as_csv_page *page = &csv->pages[csv->count - 1];
    struct as_page_buffer *buffer = &csv->last[(csv->count - 1) % 2];
    if (!keep_row(csv, buffer, err))
        return AS_NEXT_FAILED;
    *row = buffer->text.data + page->bytes;
    page->rows.end = ++csv->rows;
    page->bytes = buffer->text.length;
    return AS_NEXT_ITEM;
}

static bool reload_page(struct as_paged_csv *csv, const struct as_csv_page *page,
                        struct as_error *err)
{
    struct as_page_buffer *buffer = &csv->reloaded;
    const size_t rows = (size_t)as_range_size(page->rows);
    if (!csv->input.state || csv->reader.line >= page->line) {
        stop_reading(csv);
        if (!start_reading(csv, csv->reader.delimiter, err))
            return false;
    }
    clear_buffer(buffer);
    enum as_next next = AS_NEXT_ITEM;
    while (buffer->count < rows && buffer->text.length < page->bytes &&
           (next = as_csv_next_row(&csv->reader, err)) == AS_NEXT_ITEM)
        if (csv->reader.line >= page->line && !as_paged_csv_skips_row(csv) &&
            !keep_row(csv, buffer, err))
            return false;
    if (next == AS_NEXT_FAILED)
        return false;
    const bool same_size = buffer->count == rows && buffer->text.length == page->bytes;
    return (same_size && hash_buffer(buffer) == page->hash) ||
           as_fail(err, AS_BAD_INPUT, "the rows from line %" PRId64 " on differ", page->line);
}

const char *as_paged_csv_row(struct as_paged_csv *csv, const struct as_csv_page *page,
                             int64_t number, struct as_error *err)
{
    const size_t position = (size_t)(page - csv->pages);
    const struct as_page_buffer *buffer =
        position + 2 >= csv->count ? &csv->last[position % 2] : &csv->reloaded;
    if (buffer == &csv->reloaded && csv->reloaded_page != page) {
        csv->reloaded_page = reload_page(csv, page, err) ? page : NULL;
        if (!csv->reloaded_page) {
            stop_reading(csv);
            if (err->code == AS_BAD_INPUT)
                as_error_prefix(err, "%s has changed since it was first read", csv->path);
            return NULL;
        }
    }
    return buffer->text.data + buffer->starts[number - page->rows.first];
}

static int compare_to_page(const void *number, const void *page)
{
    const struct as_range rows = ((const struct as_csv_page *)page)->rows;
    return (*(const int64_t *)number >= rows.end) - (*(const int64_t *)number < rows.first);
}

const struct as_csv_page *as_paged_csv_find(const struct as_paged_csv *csv, int64_t number)
{
    return bsearch(&number, csv->pages, csv->count, sizeof *csv->pages, compare_to_page);
}

uint64_t as_paged_csv_hash(const struct as_paged_csv *csv)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < csv->count; i++)
        hash = as_hash(hash, csv->pages[i].hash);
    return hash;
}

int64_t as_paged_csv_pending_bytes(const struct as_paged_csv *csv)
{
    const int64_t reader = AS_MIB; /* with zlib, and rows of any ordinary length */
    size_t largest = 0;
    for (size_t i = 0; i + 2 < csv->count; i++)
        largest = AS_MAX(largest, csv->pages[i].bytes + AS_CSV_PAGE_ROWS * sizeof(uint32_t));
    return largest > 0 ? (int64_t)largest + reader : 0;
}
