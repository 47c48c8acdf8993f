/* Reads and writes .npy files: a magic string, a header that is a Python dict, and then the
 * data. */
#include "formats/npy.h"

#include "core/alloc.h"
#include "formats/to_float.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, MAX_HEADER_BYTES = 1 << 16, ALIGNMENT = 64 };

struct npy_encoding {
    size_t element_bytes;
    bool is_big_endian, is_fortran;
};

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

/* A byte order, the letter f and a size in bytes, as in "<f4". */
static bool is_float_descr(const char *descr)
{
    const bool has_byte_order = descr[0] && strchr("<>=", descr[0]);
    return has_byte_order && descr[1] == 'f' && descr[2] && strchr("248", descr[2]);
}

static bool parse_header(const char *header, struct as_npy_shape *shape,
                         struct npy_encoding *encoding, struct as_error *err)
{
    const char *type = find_value(header, "descr");
    if (!is_float_descr(type))
        return as_fail(err, AS_BAD_INPUT,
                       "its type is %.*s; it must be float16, float32 or float64",
                       (int)AS_MIN(strcspn(type, "'\""), 20), type);
    *encoding = (struct npy_encoding){
        .element_bytes = (size_t)(type[2] - '0'),
        .is_big_endian = type[0] == '>',
        .is_fortran = *find_value(header, "fortran_order") == 'T',
    };
    return parse_shape(find_value(header, "shape"), shape, err);
}

static bool read_header(struct as_input *input, struct as_npy_shape *shape,
                        struct npy_encoding *encoding, struct as_error *err)
{
    unsigned char start[MAGIC_BYTES + 2];
    uint32_t length = 0;
    char *header = NULL;
    if (!as_input_read(input, start, sizeof start, err))
        return false;
    const int version = start[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return as_fail(err, AS_TOO_NEW, "it is in version %d of the format, and 1 to 3 can be read",
                       version);
    if (!as_input_read(input, &length, version == 1 ? 2 : 4, err))
        return false;
    if (length > MAX_HEADER_BYTES)
        return as_fail(err, AS_BAD_INPUT, "its header is too long");
    const bool ok = AS_NEW(header, length + 1, err) && as_input_read(input, header, length, err) &&
                    parse_header(header, shape, encoding, err);
    free(header);
    return ok;
}

static float decode_element(const char *bytes, struct npy_encoding encoding)
{
    char little[sizeof(double)];
    for (size_t i = 0; i < encoding.element_bytes; i++)
        little[i] = bytes[encoding.is_big_endian ? encoding.element_bytes - 1 - i : i];
    return as_element_to_float(little,
                               encoding.element_bytes == 2   ? AS_F16
                               : encoding.element_bytes == 4 ? AS_F32
                                                             : AS_F64,
                               0);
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
    struct npy_encoding encoding;
    *values = NULL;
    if (!read_header(input, shape, &encoding, err))
        return strncmp(err->message, input->name, strlen(input->name)) != 0 &&
               as_fail_at(err, "%s", input->name);
    const int64_t count = as_npy_shape_numel(shape);
    if (count > max_elements)
        return as_fail(err, AS_TOO_LARGE, "%s has over %" PRId64 " elements", input->name,
                       max_elements);
    if (!AS_NEW(*values, count, err))
        return as_fail_at(err, "%s claims %" PRId64 " elements", input->name, count);
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int64_t chunk_count = AS_MIN(count - first, CHUNK);
        if (!as_input_read(input, bytes, (size_t)chunk_count * encoding.element_bytes, err))
            return false;
        for (int64_t i = 0; i < chunk_count; i++)
            (*values)[encoding.is_fortran ? fortran_to_c_index(shape, first + i) : first + i] =
                decode_element(bytes + (size_t)i * encoding.element_bytes, encoding);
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
