/* Reads and writes safetensors files: an 8-byte header length, a JSON header, and then the data. */
#include "formats/safetensors.h"

#include "core/alloc.h"
#include "core/json.h"
#include "core/json_writer.h"
#include "core/number.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "mapped tensors must be little-endian");

#define MAX_HEADER_BYTES 100000000 /* the format's own limit */
#define CHECKSUM_PREFIX "crc32:"
#define MIN_BLOCK_BYTES (16 * AS_KIB)

static const char *const dtype_names[] = {"U32", "I32", "U64",  "I64", "F16",
                                          "F32", "F64", "BF16", NULL};

struct as_safetensors {
    char *map;
    size_t size, count;
    bool may_be_foreign;
    cJSON *header;
    struct as_tensor *items;    /* sorted by name */
    struct as_mem_arena copies; /* of misaligned tensors */
    size_t copied_bytes;
};

static int64_t tensor_bytes(const struct as_tensor *tensor)
{
    return as_tensor_numel(tensor) * (int64_t)as_tensor_dtype_bytes(tensor->dtype);
}

bool as_safetensors_recognise(const char *start, size_t length)
{
    uint64_t header;
    if (length <= sizeof header)
        return false;
    memcpy(&header, start, sizeof header);
    return header <= MAX_HEADER_BYTES && start[sizeof header] == '{';
}

static bool has_required_keys(const cJSON *entry, struct as_error *err)
{
    return as_json_require(entry, "dtype", err) && as_json_require(entry, "shape", err) &&
           as_json_require(entry, "data_offsets", err);
}

static bool read_data_offsets(const cJSON *entry, int64_t *begin, int64_t *end,
                              struct as_error *err)
{
    const cJSON *offsets = NULL;
    return as_json_array(entry, "data_offsets", 2, &offsets, err) &&
           as_json_to_int(offsets->child, "its start", 0, AS_MAX_EXACT, begin, err) &&
           as_json_to_int(offsets->child->next, "its end", *begin, AS_MAX_EXACT, end, err);
}

static bool read_entry(const cJSON *entry, const char *data, int64_t size, bool may_be_foreign,
                       struct as_tensor *tensor, struct as_error *err)
{
    const cJSON *shape = NULL, *item;
    int dtype = 0;
    int64_t begin, end;
    if (may_be_foreign && !as_json_choice(entry, "dtype", dtype_names, &dtype, err)) {
        *tensor =
            (struct as_tensor){.name = entry->string, .dtype = AS_UNKNOWN_DTYPE, .data = data};
        return true;
    }
    if (!has_required_keys(entry, err) || !as_json_choice(entry, "dtype", dtype_names, &dtype, err))
        return false;
    if (!as_json_array(entry, "shape", -1, &shape, err) ||
        !read_data_offsets(entry, &begin, &end, err))
        return false;
    if (end > size)
        return as_fail(err, AS_BAD_INPUT, "it ends past the end of the file, which is cut short");

    *tensor = (struct as_tensor){
        .name = entry->string, .dtype = (enum as_tensor_dtype)dtype, .data = data + begin};
    int64_t bytes = (int64_t)as_tensor_dtype_bytes(tensor->dtype);
    cJSON_ArrayForEach (item, shape) {
        if (tensor->rank == AS_MAX_RANK)
            return as_fail(err, AS_BAD_INPUT, "it has more than %d dimensions", AS_MAX_RANK);
        int64_t *extent = &tensor->shape[tensor->rank++];
        if (!as_json_to_int(item, "its shape", 0, AS_MAX_EXACT, extent, err))
            return false;
        if (__builtin_mul_overflow(bytes, *extent, &bytes))
            return as_fail(err, AS_BAD_INPUT, "its shape is too large");
    }
    return bytes == end - begin || as_fail(err, AS_BAD_INPUT, "its shape does not match its size");
}

/* Copies a misaligned tensor. The format lets a tensor start at any byte, and some writers do not
 * pad the header. */
static bool align(struct as_safetensors *tensors, struct as_tensor *tensor, struct as_error *err)
{
    const size_t bytes = (size_t)tensor_bytes(tensor);
    if ((uintptr_t)tensor->data % as_tensor_dtype_bytes(tensor->dtype) == 0)
        return true;
    if ((tensors->copied_bytes += bytes) > tensors->size)
        return as_fail(err, AS_BAD_INPUT, "it overlaps other tensors");
    tensor->data = as_mem_arena_copy(&tensors->copies, tensor->data, bytes, err);
    tensor->is_copy = true;
    return tensor->data != NULL;
}

static int compare_tensors(const void *a, const void *b)
{
    return strcmp(((const struct as_tensor *)a)->name, ((const struct as_tensor *)b)->name);
}

static struct as_tensor *tensor_named(const struct as_safetensors *tensors, const char *name)
{
    const struct as_tensor key = {.name = name};
    return bsearch(&key, tensors->items, tensors->count, sizeof key, compare_tensors);
}

static bool attach_checksums(struct as_safetensors *tensors, struct as_error *err)
{
    const size_t prefix = strlen(CHECKSUM_PREFIX);
    const cJSON *metadata = as_json_get(tensors->header, "__metadata__"), *item;
    cJSON_ArrayForEach (item, metadata) {
        if (!item->string || strncmp(item->string, CHECKSUM_PREFIX, prefix) != 0)
            continue;
        struct as_tensor *tensor = tensor_named(tensors, item->string + prefix);
        const char *digits = cJSON_IsString(item) ? item->valuestring : "";
        const size_t length = strspn(digits, "0123456789abcdef");
        if (digits[length] || length == 0 || length % AS_CHECKSUM_DIGITS != 0 ||
            length / AS_CHECKSUM_DIGITS > AS_MAX_CHECKSUMS)
            return as_fail(err, AS_BAD_INPUT, "its metadata %.80s is not a list of checksums",
                           item->string);
        if (tensor)
            tensor->checksums = digits;
    }
    return true;
}

static bool check_kind(const struct as_safetensors *tensors, const char *kind, int newest_version,
                       struct as_error *err)
{
    const char *found = as_safetensors_metadata(tensors, "kind");
    const char *version = as_safetensors_metadata(tensors, "version");
    int64_t number;
    if (tensors->may_be_foreign && (!found || !kind))
        return true;
    if (!found || !version || strcmp(found, kind) != 0)
        return as_fail(err, AS_BAD_INPUT, "this tensor file is not an %s (its kind is %.60s)", kind,
                       found ? found : "not stated");
    if (!as_parse_int(version, "version", 1, INT32_MAX, &number, err))
        return false;
    return number <= newest_version ||
           as_fail(err, AS_TOO_NEW,
                   "%s version %s is newer than version %d, which autoshard "
                   "%s reads; upgrade autoshard",
                   kind, version, newest_version, AS_VERSION);
}

static bool read_header(struct as_safetensors *tensors, const char *kind, int version,
                        struct as_error *err)
{
    uint64_t length;
    int64_t lines;
    if (!as_safetensors_recognise(tensors->map, tensors->size))
        return as_fail(err, AS_BAD_INPUT, "this is not a safetensors file");
    memcpy(&length, tensors->map, sizeof length);
    size_t start = sizeof length + length;
    if (start > tensors->size)
        return as_fail(err, AS_BAD_INPUT, "the file is cut short");
    if (!(tensors->header = as_json_parse(tensors->map + sizeof length, length, &lines, err)))
        return as_fail_at(err, "its header");
    if (!check_kind(tensors, kind, version, err) ||
        !AS_NEW(tensors->items, cJSON_GetArraySize(tensors->header), err))
        return false;

    const cJSON *entry;
    cJSON_ArrayForEach (entry, tensors->header) {
        if (strcmp(entry->string, "__metadata__") == 0)
            continue;
        struct as_tensor *tensor = &tensors->items[tensors->count++];
        if (!read_entry(entry, tensors->map + start, (int64_t)(tensors->size - start),
                        tensors->may_be_foreign, tensor, err) ||
            !align(tensors, tensor, err))
            return as_fail_at(err, "tensor %.80s", entry->string);
    }
    qsort(tensors->items, tensors->count, sizeof *tensors->items, compare_tensors);
    return !as_safetensors_metadata(tensors, "kind") || attach_checksums(tensors, err);
}

static bool map_file(struct as_safetensors *tensors, const char *path, struct as_error *err)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return as_fail_errno(err, "cannot open");
    bool ok = fstat(fd, &status) == 0;
    if (ok && status.st_size > 0) {
        void *map = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
        if ((ok = map != MAP_FAILED)) {
            tensors->map = map;
            tensors->size = (size_t)status.st_size;
        }
    }
    if (!ok)
        as_error_set_errno(err, "cannot map");
    close(fd);
    return ok;
}

static struct as_safetensors *open_file(const char *path, const char *kind, int version,
                                        bool may_be_foreign, struct as_error *err)
{
    struct as_safetensors *tensors;
    if (AS_NEW(tensors, 1, err)) {
        tensors->may_be_foreign = may_be_foreign;
        if (map_file(tensors, path, err) && read_header(tensors, kind, version, err))
            return tensors;
    }
    as_error_prefix(err, "%s", path);
    as_safetensors_close(tensors);
    return NULL;
}

struct as_safetensors *as_safetensors_open(const char *path, const char *kind, int version,
                                           struct as_error *err)
{
    return open_file(path, kind, version, false, err);
}

struct as_safetensors *as_safetensors_open_any(const char *path, const char *kind, int version,
                                               struct as_error *err)
{
    return open_file(path, kind, version, true, err);
}

void as_safetensors_close(struct as_safetensors *tensors)
{
    if (!tensors)
        return;
    if (tensors->map)
        munmap(tensors->map, tensors->size);
    cJSON_Delete(tensors->header);
    as_mem_arena_clear(&tensors->copies);
    free(tensors->items);
    free(tensors);
}

const char *as_safetensors_metadata(const struct as_safetensors *tensors, const char *key)
{
    return cJSON_GetStringValue(as_json_get(as_json_get(tensors->header, "__metadata__"), key));
}

const struct as_tensor *as_safetensors_at(const struct as_safetensors *tensors, size_t position)
{
    return position < tensors->count ? &tensors->items[position] : NULL;
}

const struct as_tensor *as_safetensors_find(const struct as_safetensors *tensors, const char *name,
                                            enum as_tensor_dtype dtype, int rank,
                                            struct as_error *err)
{
    const struct as_tensor *found = tensor_named(tensors, name);
    if (found && found->dtype == dtype && found->rank == rank)
        return found;
    as_error_set(err, AS_BAD_INPUT, "there is no %d-dimensional %s tensor %s", rank,
                 dtype_names[dtype], name);
    return NULL;
}

bool as_safetensors_verify(const struct as_tensor *tensor, struct as_range elements,
                           uint32_t *verified, struct as_error *err)
{
    const int64_t bytes = tensor_bytes(tensor),
                  width = (int64_t)as_tensor_dtype_bytes(tensor->dtype);
    const int64_t end = AS_MIN(elements.end * width, bytes);
    if (!tensor->checksums || elements.first * width >= end)
        return true;
    const int64_t size =
        AS_CEIL_DIV(bytes, (int64_t)strlen(tensor->checksums) / AS_CHECKSUM_DIGITS);
    for (int64_t block = elements.first * width / size; block * size < end; block++) {
        char digits[AS_CHECKSUM_DIGITS + 1];
        if (*verified >> block & 1)
            continue;
        snprintf(digits, sizeof digits, "%08" PRIx32,
                 (uint32_t)crc32_z(0, (const Bytef *)tensor->data + block * size,
                                   (size_t)AS_MIN(size, bytes - block * size)));
        if (memcmp(digits, tensor->checksums + block * AS_CHECKSUM_DIGITS, AS_CHECKSUM_DIGITS) != 0)
            return as_fail(err, AS_BAD_INPUT,
                           "tensor %.120s is damaged: its checksum does not match", tensor->name);
        *verified |= UINT32_C(1) << block;
    }
    return true;
}

const struct as_tensor *as_safetensors_get(const struct as_safetensors *tensors, const char *name,
                                           enum as_tensor_dtype dtype, int rank,
                                           struct as_error *err)
{
    const struct as_tensor *found = as_safetensors_find(tensors, name, dtype, rank, err);
    const struct as_range all = {.end = found ? as_tensor_numel(found) : 0};
    return found && as_safetensors_verify(found, all, &(uint32_t){0}, err) ? found : NULL;
}

bool as_safetensors_read(const struct as_safetensors *tensors, const char *name,
                         enum as_tensor_dtype dtype, size_t count, void *out, struct as_error *err)
{
    const struct as_tensor *tensor = as_safetensors_get(tensors, name, dtype, 1, err);
    if (!tensor || !as_tensor_check_finite(tensor, err))
        return false;
    if (tensor->shape[0] != (int64_t)count)
        return as_fail(err, AS_BAD_INPUT, "tensor %s has %" PRId64 " elements, not %zu", name,
                       tensor->shape[0], count);
    memcpy(out, tensor->data, (size_t)tensor_bytes(tensor));
    return true;
}

bool as_safetensors_metadata_real(const struct as_safetensors *tensors, const char *key, double min,
                                  double max, double *out, struct as_error *err)
{
    const char *text = as_safetensors_metadata(tensors, key);
    return text ? as_parse_real(text, key, min, max, out, err)
                : as_fail(err, AS_BAD_INPUT, "its metadata has no %s", key);
}

bool as_safetensors_metadata_int(const struct as_safetensors *tensors, const char *key, int64_t min,
                                 int64_t max, int64_t *out, struct as_error *err)
{
    double value;
    return as_safetensors_metadata_real(tensors, key, (double)min, (double)max, &value, err) &&
           as_check_int(value, key, min, max, out, err);
}

void as_safetensors_release(const struct as_tensor *tensor)
{
    if (tensor->is_copy)
        return;
    size_t page_offset = (uintptr_t)tensor->data % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise((char *)tensor->data - page_offset, page_offset + (size_t)tensor_bytes(tensor),
            MADV_DONTNEED);
}

/* The header comes first in the file but is known last, so space is reserved for it here, and
 * as_safetensors_finish pads it with spaces. */
void as_safetensors_begin(struct as_safetensors_writer *writer, struct as_file *file,
                          const char *kind, int version, int64_t max_tensors)
{
    enum { TENSOR_BYTES = 272 + AS_MAX_CHECKSUMS * AS_CHECKSUM_DIGITS };
    *writer = (struct as_safetensors_writer){
        .file = file,
        .header_capacity = AS_MIN(1016 + TENSOR_BYTES * max_tensors, MAX_HEADER_BYTES)};
    file->size = (int64_t)sizeof(uint64_t) + writer->header_capacity;
    as_safetensors_add_metadata(writer, "kind", kind);
    as_safetensors_add_metadata(writer, "version", as_real(version).text);
}

void as_safetensors_add_metadata(struct as_safetensors_writer *writer, const char *key,
                                 const char *value)
{
    as_json_put_string(&writer->metadata, key, value);
}

void as_safetensors_declare(struct as_safetensors_writer *writer, const struct as_tensor *tensor)
{
    int64_t begin = writer->file->size - (int64_t)sizeof(uint64_t) - writer->header_capacity;
    int64_t offsets[] = {begin, begin + tensor_bytes(tensor)};
    as_json_begin(&writer->entries, tensor->name, '{');
    as_json_put_string(&writer->entries, "dtype", dtype_names[tensor->dtype]);
    as_json_put_ints(&writer->entries, "shape", tensor->shape, (size_t)tensor->rank);
    as_json_put_ints(&writer->entries, "data_offsets", offsets, 2);
    as_json_end(&writer->entries, '}');

    const int64_t bytes = tensor_bytes(tensor);
    const int64_t blocks = AS_MAX(AS_MIN(bytes / MIN_BLOCK_BYTES, AS_MAX_CHECKSUMS), 1);
    struct as_strbuf key = writer->current.key;
    as_strbuf_truncate(&key, 0);
    as_strbuf_printf(&key, CHECKSUM_PREFIX "%s", tensor->name);
    writer->current = (struct as_tensor_checksums){
        .key = key, .bytes = bytes, .block_bytes = AS_CEIL_DIV(bytes, blocks)};
}

static void add_checksums(struct as_safetensors_writer *writer)
{
    const struct as_tensor_checksums *c = &writer->current;
    char digits[AS_MAX_CHECKSUMS * AS_CHECKSUM_DIGITS + 1];
    for (int64_t block = 0; block * c->block_bytes < c->bytes; block++)
        snprintf(digits + block * AS_CHECKSUM_DIGITS, AS_CHECKSUM_DIGITS + 1, "%08" PRIx32,
                 c->sums[block]);
    writer->metadata.failed |= c->key.failed;
    as_safetensors_add_metadata(writer, as_strbuf_cstr(&c->key), digits);
}

bool as_safetensors_write(struct as_safetensors_writer *writer, const void *data, size_t bytes,
                          struct as_error *err)
{
    struct as_tensor_checksums *c = &writer->current;
    for (size_t done = 0; done < bytes;) {
        const size_t part =
            AS_MIN(bytes - done, (size_t)(c->block_bytes - c->written % c->block_bytes));
        uint32_t *sum = &c->sums[c->written / c->block_bytes];
        *sum = (uint32_t)crc32_z(*sum, (const Bytef *)data + done, part);
        done += part;
        if ((c->written += (int64_t)part) == c->bytes)
            add_checksums(writer);
    }
    return as_file_write(writer->file, data, bytes, err);
}

bool as_safetensors_add(struct as_safetensors_writer *writer, const struct as_tensor *tensor,
                        struct as_error *err)
{
    as_safetensors_declare(writer, tensor);
    return as_safetensors_write(writer, tensor->data, (size_t)tensor_bytes(tensor), err);
}

bool as_safetensors_add_vector(struct as_safetensors_writer *writer, const char *name,
                               enum as_tensor_dtype dtype, size_t count, const void *data,
                               struct as_error *err)
{
    const struct as_tensor tensor = {
        .name = name, .dtype = dtype, .rank = 1, .shape = {(int64_t)count}, .data = data};
    return as_safetensors_add(writer, &tensor, err);
}

bool as_safetensors_finish(struct as_safetensors_writer *writer, struct as_error *err)
{
    struct as_strbuf header = {.failed = writer->metadata.failed || writer->entries.failed};
    uint64_t capacity = (uint64_t)writer->header_capacity;
    as_strbuf_printf(&header, "{\"__metadata__\":{%s}%s%s}", as_strbuf_cstr(&writer->metadata),
                     writer->entries.length ? "," : "", as_strbuf_cstr(&writer->entries));
    bool ok = header.length <= capacity ||
              as_fail(err, AS_TOO_LARGE, "%s: too many tensors for one file", writer->file->path);
    if (ok)
        as_strbuf_printf(&header, "%*s", (int)(capacity - header.length), "");
    ok = ok && as_strbuf_ok(&header, err) &&
         as_file_write_at(writer->file, 0, &capacity, sizeof capacity, err) &&
         as_file_write_at(writer->file, sizeof capacity, header.data, header.length, err);
    as_strbuf_free(&header);
    return ok;
}

void as_safetensors_writer_free(struct as_safetensors_writer *writer)
{
    as_strbuf_free(&writer->metadata);
    as_strbuf_free(&writer->entries);
    as_strbuf_free(&writer->current.key);
}
