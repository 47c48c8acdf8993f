#include "formats/safetensors.h"

#include "core/alloc.h"
#include "core/emit.h"
#include "core/json.h"
#include "core/number.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensor files are used as they lie");

#define MAX_HEADER 100000000 /* the format's own limit */

static const char *const element_names[] = {"U32", "I32", "U64",  "I64", "F16",
                                            "F32", "F64", "BF16", NULL};
static const int64_t element_sizes[] = {4, 4, 8, 8, 2, 4, 8, 2, 1};

struct as_safetensors {
    char *path, *map;
    size_t size, count;
    bool may_be_foreign;
    cJSON *header;
    struct as_tensor *items; /* sorted by name */
    struct as_pool copies;
    size_t copied_bytes;
};

size_t as_tensor_dtype_bytes(enum as_tensor_dtype element)
{
    return (size_t)element_sizes[element];
}

int64_t as_tensor_numel(const struct as_tensor *tensor)
{
    int64_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    return count;
}

bool as_tensor_check_finite(const struct as_tensor *tensor, struct as_error *err)
{
    const int64_t count = as_tensor_numel(tensor);
    for (int64_t i = 0; i < count; i++) {
        double value = tensor->element == AS_F32   ? ((const float *)tensor->data)[i]
                       : tensor->element == AS_F64 ? ((const double *)tensor->data)[i]
                                                   : 0;
        if (!isfinite(value))
            return as_fail(err, AS_BAD_INPUT, "tensor %s holds %s at element %" PRId64,
                           tensor->name, isnan(value) ? "a NaN" : "an infinity", i);
    }
    return true;
}

static int64_t tensor_bytes(const struct as_tensor *tensor)
{
    return as_tensor_numel(tensor) * element_sizes[tensor->element];
}

bool as_safetensors_recognise(const char *start, size_t length)
{
    uint64_t header;
    if (length <= sizeof header)
        return false;
    memcpy(&header, start, sizeof header);
    return header <= MAX_HEADER && start[sizeof header] == '{';
}

static bool read_entry(const cJSON *entry, const char *data, int64_t size, bool may_be_foreign,
                       struct as_tensor *tensor, struct as_error *err)
{
    const cJSON *shape = NULL, *offsets = NULL, *item;
    int element = 0;
    int64_t begin, end;
    if (may_be_foreign && !as_json_choice(entry, "dtype", element_names, &element, err)) {
        *tensor = (struct as_tensor){entry->string, AS_UNKNOWN_DTYPE, .data = data};
        return true;
    }
    if (!as_json_require(entry, "dtype", err) || !as_json_require(entry, "shape", err) ||
        !as_json_require(entry, "data_offsets", err) ||
        !as_json_choice(entry, "dtype", element_names, &element, err) ||
        !as_json_array(entry, "shape", -1, &shape, err) ||
        !as_json_array(entry, "data_offsets", 2, &offsets, err) ||
        !as_json_to_int(offsets->child, "its start", 0, AS_MAX_EXACT, &begin, err) ||
        !as_json_to_int(offsets->child->next, "its end", begin, AS_MAX_EXACT, &end, err))
        return false;
    if (end > size)
        return as_fail(err, AS_BAD_INPUT, "it ends past the end of the file, which is cut short");

    *tensor = (struct as_tensor){entry->string, (enum as_tensor_dtype)element, .data = data + begin};
    int64_t bytes = element_sizes[element];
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

/* The format lets a tensor start at any byte, and some writers do not pad the header. */
static bool align(struct as_safetensors *tensors, struct as_tensor *tensor, struct as_error *err)
{
    const size_t bytes = (size_t)tensor_bytes(tensor);
    if ((uintptr_t)tensor->data % as_tensor_dtype_bytes(tensor->element) == 0)
        return true;
    if ((tensors->copied_bytes += bytes) > tensors->size)
        return as_fail(err, AS_BAD_INPUT, "it overlaps other tensors");
    tensor->data = as_pool_copy(&tensors->copies, tensor->data, bytes, err);
    tensor->is_copy = true;
    return tensor->data != NULL;
}

static int compare_tensors(const void *a, const void *b)
{
    return strcmp(((const struct as_tensor *)a)->name, ((const struct as_tensor *)b)->name);
}

static bool check_kind(const struct as_safetensors *tensors, const char *kind, int known,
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
    return number <= known || as_fail(err, AS_TOO_NEW,
                                      "%s version %s is newer than version %d, which autoshard "
                                      "%s reads; upgrade autoshard",
                                      kind, version, known, AS_VERSION);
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
    return true;
}

static bool map_file(struct as_safetensors *tensors, struct as_error *err)
{
    struct stat status;
    int fd = open(tensors->path, O_RDONLY | O_CLOEXEC);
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
    if (AS_NEW(tensors, 1, err) && AS_NEW(tensors->path, strlen(path) + 1, err)) {
        memcpy(tensors->path, path, strlen(path));
        tensors->may_be_foreign = may_be_foreign;
        if (map_file(tensors, err) && read_header(tensors, kind, version, err))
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
    as_pool_clear(&tensors->copies);
    free(tensors->items);
    free(tensors->path);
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

const struct as_tensor *as_safetensors_get(const struct as_safetensors *tensors, const char *name,
                                       enum as_tensor_dtype element, int rank, struct as_error *err)
{
    const struct as_tensor key = {.name = name};
    const struct as_tensor *found =
        bsearch(&key, tensors->items, tensors->count, sizeof key, compare_tensors);
    if (found && found->element == element && found->rank == rank)
        return found;
    as_error_set(err, AS_BAD_INPUT, "there is no %d-dimensional %s tensor %s", rank,
                 element_names[element], name);
    return NULL;
}

bool as_safetensors_read(const struct as_safetensors *tensors, const char *name, enum as_tensor_dtype element,
                     size_t count, void *out, struct as_error *err)
{
    const struct as_tensor *tensor = as_safetensors_get(tensors, name, element, 1, err);
    if (!tensor || !as_tensor_check_finite(tensor, err))
        return false;
    if (tensor->shape[0] != (int64_t)count)
        return as_fail(err, AS_BAD_INPUT, "tensor %s has %" PRId64 " elements, not %zu", name,
                       tensor->shape[0], count);
    memcpy(out, tensor->data, (size_t)tensor_bytes(tensor));
    return true;
}

bool as_safetensors_metadata_real(const struct as_safetensors *tensors, const char *key, double min, double max,
                     double *out, struct as_error *err)
{
    const char *text = as_safetensors_metadata(tensors, key);
    return text ? as_parse_real(text, key, min, max, out, err)
                : as_fail(err, AS_BAD_INPUT, "its metadata has no %s", key);
}

bool as_safetensors_metadata_int(const struct as_safetensors *tensors, const char *key, int64_t min, int64_t max,
                    int64_t *out, struct as_error *err)
{
    double value;
    return as_safetensors_metadata_real(tensors, key, (double)min, (double)max, &value, err) &&
           as_check_int(value, key, min, max, out, err);
}

void as_safetensors_release(const struct as_tensor *tensor)
{
    if (tensor->is_copy)
        return;
    size_t lead = (uintptr_t)tensor->data % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise((char *)tensor->data - lead, lead + (size_t)tensor_bytes(tensor), MADV_DONTNEED);
}

/* The header comes first but is known last, so room is left for it and padded with spaces. */
void as_safetensors_begin(struct as_safetensors_writer *writer, struct as_file *file, const char *kind,
                      int version, int64_t most)
{
    *writer = (struct as_safetensors_writer){file, .header_room = 1016 + 192 * most};
    file->size = (int64_t)sizeof(uint64_t) + writer->header_room;
    as_safetensors_add_metadata(writer, "kind", kind);
    as_safetensors_add_metadata(writer, "version", as_real(version).text);
}

void as_safetensors_add_metadata(struct as_safetensors_writer *writer, const char *key, const char *value)
{
    as_emit_string(&writer->metadata, key, value);
}

void as_safetensors_declare(struct as_safetensors_writer *writer, const struct as_tensor *tensor)
{
    int64_t begin = writer->file->size - (int64_t)sizeof(uint64_t) - writer->header_room;
    int64_t offsets[] = {begin, begin + tensor_bytes(tensor)};
    as_emit_open(&writer->entries, tensor->name, '{');
    as_emit_string(&writer->entries, "dtype", element_names[tensor->element]);
    as_emit_ints(&writer->entries, "shape", tensor->shape, (size_t)tensor->rank);
    as_emit_ints(&writer->entries, "data_offsets", offsets, 2);
    as_emit_close(&writer->entries, '}');
}

bool as_safetensors_add(struct as_safetensors_writer *writer, const struct as_tensor *tensor,
                    struct as_error *err)
{
    as_safetensors_declare(writer, tensor);
    return as_file_write(writer->file, tensor->data, (size_t)tensor_bytes(tensor), err);
}

bool as_safetensors_finish(struct as_safetensors_writer *writer, struct as_error *err)
{
    struct as_text header = {.failed = writer->metadata.failed || writer->entries.failed};
    uint64_t room = (uint64_t)writer->header_room;
    as_text_printf(&header, "{\"__metadata__\":{%s}%s%s}", as_text_string(&writer->metadata),
                   writer->entries.length ? "," : "", as_text_string(&writer->entries));
    bool ok = (header.length <= room && room <= MAX_HEADER) ||
              as_fail(err, AS_TOO_LARGE, "%s: too many tensors for one file", writer->file->path);
    if (ok)
        as_text_printf(&header, "%*s", (int)(room - header.length), "");
    ok = ok && as_text_ok(&header, err) &&
         as_file_write_at(writer->file, 0, &room, sizeof room, err) &&
         as_file_write_at(writer->file, sizeof room, header.data, header.length, err);
    as_text_free(&header);
    return ok;
}

void as_safetensors_writer_free(struct as_safetensors_writer *writer)
{
    as_text_free(&writer->metadata);
    as_text_free(&writer->entries);
}
