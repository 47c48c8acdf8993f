/* Reads and writes .npy files: a magic string, a header that is a Python dict, and then the
 * data. */
#include "formats/npy.h"

#include "core/alloc.h"
#include "formats/to_float.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, MAX_HEADER_BYTES = 1 << 16, ALIGNMENT = 64 };

int64_t as_npy_shape_numel(const struct as_npy_shape *shape)
{
    int64_t count = 1;
    for (int d = 0; d < shape->rank; d++)
        if (__builtin_mul_overflow(count, shape->dims[d], &count))
            count = INT64_MAX;
    return count;
}

bool as_npy_recognise(const char *start, size_t length)
{
    return length >= MAGIC_BYTES && memcmp(start, MAGIC, MAGIC_BYTES) == 0;
}

/* Returns where a key's value starts in the header, or an empty string if the key is absent. */
static const char *find_value(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static bool parse_shape(const char *text, struct as_npy_shape *shape, struct as_error *err)
{
    bool ok = *text++ == '(';
    for (shape->rank = 0; ok && *(text += strspn(text, ", L")) != ')'; shape->rank++) {
        char *end;
        if (shape->rank == AS_NPY_MAX_RANK)
            return as_fail(err, AS_TOO_LARGE, "it has over %d dimensions", AS_NPY_MAX_RANK);
        shape->dims[shape->rank] = strtoll(text, &end, 10);
        ok = end > text && shape->dims[shape->rank] >= 0;
        text = end;
    }
    return ok || as_fail(err, AS_BAD_INPUT, "its header has no readable shape");
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

/* A type is a byte order, a letter for the kind and a size in bytes, as in "<f4". */
static bool has_type(const struct as_npy_reader *reader, const char *kinds, const char *sizes)
{
    const char *type = reader->type;
    return is_one_of(type[0], "<>=|") && is_one_of(type[1], kinds) && is_one_of(type[2], sizes) &&
           type[3] == '\0';
}

bool as_npy_has_ints(const struct as_npy_reader *reader)
{
    return has_type(reader, "iu", "1248");
}

static size_t element_bytes(const struct as_npy_reader *reader)
{
    return (size_t)(reader->type[2] - '0');
}

static bool read_bytes(struct as_npy_reader *reader, void *bytes, size_t size, struct as_error *err)
{
    if (reader->read)
        return reader->read(reader->source, bytes, size, err);
    reader->position += (int64_t)size;
    return as_read_at(reader->fd, reader->position - (int64_t)size, bytes, size, err) ||
           as_fail_at(err, "%s", reader->name);
}

static bool parse_header(const char *header, struct as_npy_reader *reader, struct as_error *err)
{
    const char *type = find_value(header, "descr");
    snprintf(reader->type, sizeof reader->type, "%.*s", (int)strcspn(type, "'\""), type);
    reader->is_fortran = *find_value(header, "fortran_order") == 'T';
    if (!parse_shape(find_value(header, "shape"), &reader->shape, err))
        return false;
    /* A reader that skips may never come to the end. */
    return reader->read || !as_npy_has_ints(reader) ||
           as_npy_shape_numel(&reader->shape) <=
               (reader->end - reader->position) / (int64_t)element_bytes(reader) ||
           as_fail(err, AS_BAD_INPUT, "the file is cut short");
}

bool as_npy_read_header(struct as_npy_reader *reader, struct as_error *err)
{
    char start[MAGIC_BYTES + 2], *header = NULL;
    uint32_t length = 0;
    if (!read_bytes(reader, start, sizeof start, err))
        return false;
    const int version = (unsigned char)start[MAGIC_BYTES];
    if (!as_npy_recognise(start, sizeof start))
        return as_fail(err, AS_BAD_INPUT, "%s: NumPy did not write it", reader->name);
    if (version < 1 || version > 3)
        return as_fail(err, AS_TOO_NEW,
                       "%s: it is in version %d of the format, and 1 to 3 can be read",
                       reader->name, version);
    if (!read_bytes(reader, &length, version == 1 ? 2 : 4, err))
        return false;
    if (length > MAX_HEADER_BYTES)
        return as_fail(err, AS_BAD_INPUT, "%s: its header is too long", reader->name);
    const bool ok = AS_NEW(header, length + 1, err) && read_bytes(reader, header, length, err) &&
                    (parse_header(header, reader, err) || as_fail_at(err, "%s", reader->name));
    free(header);
    return ok;
}

void as_npy_read_in_place(struct as_npy_reader *reader, int fd, int64_t position, int64_t size)
{
    reader->read = NULL;
    reader->fd = fd;
    reader->position = position;
    reader->end = position + AS_MIN(AS_MAX(size, 0), INT64_MAX - position);
}

static bool read_input(void *input, void *bytes, size_t size, struct as_error *err)
{
    return as_input_read(input, bytes, size, err);
}

bool as_npy_open(struct as_npy_reader *reader, struct as_input *input, bool may_skip,
                 struct as_error *err)
{
    const int fd = as_input_seekable(input);
    struct stat status;
    *reader = (struct as_npy_reader){.name = input->name, .read = read_input, .source = input};
    if (may_skip && fd >= 0 && fstat(fd, &status) == 0)
        as_npy_read_in_place(reader, fd, 0, status.st_size);
    return as_npy_read_header(reader, err);
}

bool as_npy_skip(struct as_npy_reader *reader, int64_t count)
{
    if (!reader->read)
        reader->position += count * (int64_t)element_bytes(reader);
    return !reader->read;
}

/* The elements are read into the start of `out`, and widened there from the last to the first. */
bool as_npy_read_ints(struct as_npy_reader *reader, int64_t count, int64_t *out,
                      struct as_error *err)
{
    const size_t size = element_bytes(reader), spare_bits = 64 - 8 * size;
    const bool is_big_endian = reader->type[0] == '>', is_signed = reader->type[1] == 'i';
    if (!read_bytes(reader, out, (size_t)count * size, err))
        return false;
    for (size_t i = (size_t)count; i-- > 0;) {
        uint64_t bits;
        memcpy(&bits, (const char *)out + i * size, sizeof bits);
        bits = is_big_endian ? __builtin_bswap64(bits) : bits << spare_bits;
        out[i] = is_signed ? (int64_t)bits >> spare_bits : (int64_t)(bits >> spare_bits);
    }
    return true;
}

static float decode_element(const char *bytes, size_t size, bool is_big_endian)
{
    char little[sizeof(double)];
    for (size_t i = 0; i < size; i++)
        little[i] = bytes[is_big_endian ? size - 1 - i : i];
    return as_element_to_float(little, size == 2 ? AS_F16 : size == 4 ? AS_F32 : AS_F64, 0);
}

/* Converts an element's index in Fortran order to its index in C order. */
static int64_t fortran_to_c_index(const struct as_npy_shape *shape, int64_t position)
{
    int64_t at = 0;
    for (int d = 0; d < shape->rank; position /= shape->dims[d++])
        at = at * shape->dims[d] + position % shape->dims[d];
    return at;
}

bool as_npy_read(struct as_input *input, int64_t max_elements, struct as_npy_shape *shape,
                 float **values, struct as_error *err)
{
    enum { CHUNK = 4096 };
    char bytes[CHUNK * sizeof(double)];
    struct as_npy_reader reader;
    *values = NULL;
    if (!as_npy_open(&reader, input, false, err))
        return false;
    if (!has_type(&reader, "f", "248"))
        return as_fail(err, AS_BAD_INPUT,
                       "%s: its type is %s; it must be float16, float32 or float64", input->name,
                       reader.type);
    *shape = reader.shape;
    const size_t size = element_bytes(&reader);
    const int64_t count = as_npy_shape_numel(shape);
    if (count > max_elements)
        return as_fail(err, AS_TOO_LARGE, "%s has over %" PRId64 " elements", input->name,
                       max_elements);
    if (!AS_NEW(*values, count, err))
        return as_fail_at(err, "%s claims %" PRId64 " elements", input->name, count);
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int64_t chunk_count = AS_MIN(count - first, CHUNK);
        if (!as_input_read(input, bytes, (size_t)chunk_count * size, err))
            return false;
        for (int64_t i = 0; i < chunk_count; i++)
            (*values)[reader.is_fortran ? fortran_to_c_index(shape, first + i) : first + i] =
                decode_element(bytes + (size_t)i * size, size, reader.type[0] == '>');
    }
    return true;
}

bool as_npy_write(struct as_file *file, const struct as_npy_shape *shape, const float *values,
                  struct as_error *err)
{
    enum { PREAMBLE = MAGIC_BYTES + 4 };
    struct as_strbuf header = {0};
    as_strbuf_puts(&header, "{'descr': '<f4', 'fortran_order': False, 'shape': (");
    for (int d = 0; d < shape->rank; d++)
        as_strbuf_printf(&header, "%s%" PRId64, d ? ", " : "", shape->dims[d]);
    as_strbuf_puts(&header, shape->rank == 1 ? ",), }" : "), }");
    as_strbuf_printf(&header, "%*s\n", (int)(-(PREAMBLE + header.length + 1) % ALIGNMENT), "");
    const uint16_t length = (uint16_t)header.length;
    const bool has_header = as_file_write(file, MAGIC "\1\0", MAGIC_BYTES + 2, err) &&
                            as_file_write(file, &length, sizeof length, err) &&
                            as_file_write_text(file, &header, err);
    as_strbuf_free(&header);
    return has_header &&
           as_file_write(file, values, (size_t)as_npy_shape_numel(shape) * sizeof *values, err);
}
