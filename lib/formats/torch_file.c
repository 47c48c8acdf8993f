/* Locates the pickle and the storages in a file that torch.save wrote, and reads tensors from
 * it. */
#include "formats/torch_file.h"

#include "formats/zip.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LEGACY_MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19" /* a pickled integer */
#define MAX_PICKLE_BYTES (64 * AS_MIB)

bool as_torch_recognise(const char *start, size_t length)
{
    return as_zip_recognise(start, length) ||
           memmem(start, AS_MIN(length, 32), LEGACY_MAGIC, strlen(LEGACY_MAGIC));
}

/* Copies a stream to a seekable scratch file. A single pass is not enough, because a trace stores
 * its indices before the offsets that divide them into tables. */
static bool unpack(struct as_torch_file *file, struct as_input *input,
                   const struct as_torch_options *options, struct as_error *err)
{
    const char *folder = options->scratch_folder ? options->scratch_folder : getenv("TMPDIR");
    if (!as_file_scratch(&file->scratch, folder && *folder ? folder : "/tmp", err))
        return false;
    file->fd = file->scratch.fd;
    while (as_input_fill(input, AS_MIB, err)) {
        if (as_input_available(input) == 0) {
            as_progress(options->observer, "unpacking", 1);
            return true;
        }
        if (!as_file_write(&file->scratch, input->next, as_input_available(input), err))
            return as_fail_at(err, "%s: cannot unpack it", input->name);
        input->next = input->end;
        as_progress(options->observer, "unpacking", as_input_fraction(input));
    }
    return false;
}

/* The legacy container has five pickles, and then each storage preceded by its element count. */

static const struct as_pickle_value *read_pickle_at(struct as_torch_file *file, int64_t *position,
                                                    struct as_error *err)
{
    /* A pickle does not state its length, so retry with a larger window until it fits. */
    for (int64_t window = 4 * AS_KIB;; window *= 4) {
        size_t length = (size_t)AS_MIN(window, file->size - *position), used = 0;
        const struct as_pickle_value *value = NULL;
        char *bytes;
        file->pickle.is_truncated = false;
        if (AS_NEW(bytes, length, err) && as_read_at(file->fd, *position, bytes, length, err))
            value = as_pickle_read(&file->pickle, bytes, length, &used, err);
        free(bytes);
        *position += (int64_t)used;
        const bool can_grow = (int64_t)length == window && window < MAX_PICKLE_BYTES;
        if (value || !file->pickle.is_truncated || !can_grow)
            return value;
    }
}

static bool open_legacy(struct as_torch_file *file, struct as_error *err)
{
    enum { MAGIC, VERSION, SYSTEM, OBJECT, KEYS, PICKLES };
    const struct as_pickle_value *parts[PICKLES];
    int64_t position = 0;
    for (int i = 0; i < PICKLES; i++)
        if (!(parts[i] = read_pickle_at(file, &position, err)))
            return false;
    if (parts[VERSION]->integer != 1001 || parts[KEYS]->type != AS_PICKLE_LIST)
        return as_fail(err, AS_BAD_INPUT,
                       "this is not the legacy container that torch.save writes");
    file->root = parts[OBJECT];

    for (size_t i = 0; i < parts[KEYS]->count; i++) {
        const char *key = parts[KEYS]->items[i]->string;
        struct as_torch_storage *storage = key ? as_pickle_storage(&file->pickle, key) : NULL;
        int64_t count;
        if (!as_read_at(file->fd, position, &count, sizeof count, err))
            return false;
        if (!storage || count != storage->count)
            return as_fail(err, AS_BAD_INPUT, "storage %zu does not match its description", i);
        storage->position = position + (int64_t)sizeof count;
        position = storage->position + count * storage->element_bytes;
        if (position > file->size)
            return as_fail(err, AS_BAD_INPUT, "the file is cut short");
    }
    return true;
}

/* The zip container has TOP/data.pkl, and then TOP/data/KEY for each storage, uncompressed. */

static bool read_member(struct archive *zip, struct as_strbuf *text, struct as_error *err)
{
    char chunk[1 << 14];
    la_ssize_t got;
    while ((got = archive_read_data(zip, chunk, sizeof chunk)) > 0) {
        if (text->length > MAX_PICKLE_BYTES)
            return as_fail(err, AS_TOO_LARGE, "its pickle is larger than the limit of 64 MiB");
        as_strbuf_add(text, chunk, (size_t)got);
    }
    return got == 0 ? as_strbuf_ok(text, err) : as_zip_fail(zip, err);
}

/* Whether the file holds the first bytes of `block` at this position. */
static bool file_matches(const struct as_torch_file *file, int64_t position, const void *block,
                         size_t length, struct as_error *err)
{
    char start[64];
    length = AS_MIN(length, sizeof start);
    return as_read_at(file->fd, position, start, length, err) && memcmp(start, block, length) == 0;
}

/* Records where a storage's bytes start, which is libarchive's current position. If the member's
 * first block equals the file's bytes there, it is uncompressed and can be read in place. */
static bool locate_storage(struct as_torch_file *file, struct archive *zip, int64_t size,
                           struct as_torch_storage *storage, const struct as_torch_options *options,
                           struct as_error *err)
{
    const void *block;
    size_t length;
    la_int64_t offset;
    if (size < storage->count * storage->element_bytes)
        return as_fail(err, AS_BAD_INPUT, "storage %.60s is shorter than its description",
                       storage->key);
    storage->position = archive_filter_bytes(zip, 0);

    int status = archive_read_data_block(zip, &block, &length, &offset);
    if (status == ARCHIVE_OK && length > 0 &&
        !file_matches(file, storage->position, block, length, err))
        return as_fail(
            err, AS_BAD_INPUT,
            "its tensors are compressed, which torch.save never does; load it and save it again");
    while (options->verify && !file->lacks_crcs && status == ARCHIVE_OK) {
        as_progress(options->observer, "checking",
                    (double)archive_filter_bytes(zip, 0) / (double)(file->size + 1));
        status = archive_read_data_block(zip, &block, &length, &offset);
    }
    return status == ARCHIVE_OK || status == ARCHIVE_EOF || as_zip_fail(zip, err);
}

/* torch.save follows each member with a data descriptor, whose CRC is 0 if it computed none. */
static bool has_zero_crc(const struct as_torch_file *file, struct archive *zip, int64_t size,
                         struct as_error *err)
{
    return size > 0 && size < file->size &&
           file_matches(file, archive_filter_bytes(zip, 0) + size, "PK\7\b\0\0\0\0", 8, err);
}

static bool visit_member(struct as_torch_file *file, struct archive *zip,
                         struct archive_entry *entry, const struct as_torch_options *options,
                         struct as_error *err)
{
    const char *path = archive_entry_pathname(entry), *name = path ? strchr(path, '/') : NULL;
    struct as_strbuf text = {0};
    struct as_torch_storage *storage;
    size_t used;
    bool ok = true;
    if (!name)
        return true;
    const bool is_pickle = strcmp(name, "/data.pkl") == 0;
    if (is_pickle && !file->lacks_crcs &&
        (file->lacks_crcs = has_zero_crc(file, zip, archive_entry_size(entry), err)))
        return false; /* open_zip starts again */
    if (is_pickle)
        ok = read_member(zip, &text, err) &&
             (file->root =
                  as_pickle_read(&file->pickle, as_strbuf_cstr(&text), text.length, &used, err));
    else if (strcmp(name, "/byteorder") == 0)
        ok = read_member(zip, &text, err) &&
             (strcmp(as_strbuf_cstr(&text), "little") == 0 ||
              as_fail(err, AS_BAD_INPUT,
                      "it was saved big-endian; save it on a little-endian machine"));
    else if (strncmp(name, "/data/", 6) == 0 &&
             (storage = as_pickle_storage(&file->pickle, name + 6)))
        ok = locate_storage(file, zip, archive_entry_size(entry), storage, options, err);
    as_strbuf_free(&text);
    return ok;
}

static bool scan_zip(struct as_torch_file *file, struct archive *zip,
                     const struct as_torch_options *options, struct as_error *err)
{
    struct archive_entry *entry;
    int status;
    if (lseek(file->fd, 0, SEEK_SET) != 0 ||
        archive_read_support_format_zip_seekable(zip) != ARCHIVE_OK ||
        (file->lacks_crcs && archive_read_set_options(zip, "zip:ignorecrc32") != ARCHIVE_OK) ||
        archive_read_open_fd(zip, file->fd, 1 << 16) != ARCHIVE_OK)
        return as_zip_fail(zip, err);
    while ((status = archive_read_next_header(zip, &entry)) == ARCHIVE_OK || status == ARCHIVE_WARN)
        if (!visit_member(file, zip, entry, options, err))
            return false;
    if (options->verify)
        as_progress(options->observer, "checking", 1);
    if (status != ARCHIVE_EOF)
        return as_zip_fail(zip, err);
    return file->root ||
           as_fail(err, AS_BAD_INPUT,
                   "this zip archive has no data.pkl, so torch.save did not write it; "
                   "unpack it, or if it is a spreadsheet, save it as CSV");
}

static bool open_zip(struct as_torch_file *file, const struct as_torch_options *options,
                     struct as_error *err)
{
    struct archive *zip = archive_read_new();
    if (!zip)
        return as_fail(err, AS_TOO_LARGE, "out of memory");
    /* torch.save names the top folder after the file, in any script, and libarchive drops a name
     * that this thread's locale cannot represent. */
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
    const bool checks_crcs = !file->lacks_crcs, ok = scan_zip(file, zip, options, err);
    archive_read_free(zip);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    /* libarchive cannot be told to ignore CRCs once the archive is open. */
    return checks_crcs && file->lacks_crcs ? open_zip(file, options, err) : ok;
}

static bool open_container(struct as_torch_file *file, bool zipped,
                           const struct as_torch_options *options, struct as_error *err)
{
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return as_fail_errno(err, "cannot read");
    file->size = status.st_size;
    if (!(zipped ? open_zip(file, options, err) : open_legacy(file, err)))
        return false;
    for (size_t i = 0; i < file->pickle.nstorages; i++)
        if (file->pickle.storages[i]->position < 0)
            return as_fail(err, AS_BAD_INPUT, "storage %.60s is missing",
                           file->pickle.storages[i]->key);
    return true;
}

bool as_torch_open(struct as_torch_file *file, struct as_input *input,
                   const struct as_torch_options *options, struct as_error *err)
{
    *file = (struct as_torch_file){.fd = as_input_seekable(input)};
    if (!as_input_fill(input, 32, err))
        return false;
    if (!as_torch_recognise(input->next, as_input_available(input)))
        return as_fail(err, AS_BAD_INPUT, "%s: torch.save did not write this file", input->name);
    bool zipped = as_zip_recognise(input->next, as_input_available(input));
    if (file->fd < 0 && !unpack(file, input, options, err))
        return false;
    return open_container(file, zipped, options, err) || as_fail_at(err, "%s", input->name);
}

void as_torch_close(struct as_torch_file *file)
{
    as_file_discard(&file->scratch);
    as_pickle_free(&file->pickle);
}

bool as_torch_read_ints(const struct as_torch_file *file, const struct as_torch_view *view,
                        int64_t row, int64_t first, int64_t count, int64_t *out,
                        struct as_error *err)
{
    enum { CHUNK = 4096 };
    union {
        int64_t i64[CHUNK];
        uint32_t u32[CHUNK];
        uint16_t u16[CHUNK];
        uint8_t u8[CHUNK];
    } chunk;
    const struct as_torch_storage *storage = view->storage;
    const int64_t stride = view->strides[view->rank - 1], size = view->element_bytes;
    const int64_t sign = view->kind == AS_TORCH_SIGNED && size < 8 ? 1LL << (8 * size - 1) : 0;
    while (count > 0) {
        int64_t start = view->offset + row * view->strides[0] + first * stride;
        int64_t chunk_count = AS_MIN(count, (CHUNK - 1) / AS_MAX(stride, 1) + 1);
        if (!as_read_at(file->fd, storage->position + start * size, &chunk,
                        (size_t)(((chunk_count - 1) * stride + 1) * size), err))
            return false;
        for (int64_t i = 0; i < chunk_count; i++) {
            const int64_t bits = size == 8   ? chunk.i64[i * stride]
                                 : size == 4 ? (int64_t)chunk.u32[i * stride]
                                 : size == 2 ? chunk.u16[i * stride]
                                             : chunk.u8[i * stride];
            *out++ = (bits ^ sign) - sign;
        }
        first += chunk_count;
        count -= chunk_count;
    }
    return true;
}

bool as_torch_read_floats(const struct as_torch_file *file, const struct as_torch_view *view,
                          size_t count, struct as_tensor *tensor, struct as_error *err)
{
    bool is_contiguous = true;
    double elements = 1;
    *tensor = (struct as_tensor){.name = tensor->name, .dtype = AS_F32, .rank = view->rank};
    for (int d = view->rank - 1; d >= 0; d--) {
        is_contiguous &= view->shape[d] == 1 || (double)view->strides[d] == elements;
        elements *= (double)(tensor->shape[d] = view->shape[d]);
    }
    if (strcmp(view->storage->type, "FloatStorage") != 0 || !is_contiguous)
        return as_fail(err, AS_BAD_INPUT, "tensor %s is not contiguous float32", tensor->name);
    if (elements != (double)count)
        return as_fail(err, AS_BAD_INPUT, "tensor %s has %.0f elements, not %zu", tensor->name,
                       elements, count);
    float *values = as_alloc(count, sizeof *values, err);
    tensor->data = values;
    return values && as_read_at(file->fd, view->storage->position + view->offset * 4, values,
                                count * sizeof *values, err);
}
