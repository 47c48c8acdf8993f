#include "formats/npy.h"

#include "core/alloc.h"
#include "formats/to_float.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, MOST_HEADER_BYTES = 1 << 16, ALIGNMENT = 64 };

struct layout {
    size_t size;
    bool is_big_endian, is_fortran;
};

int64_t as_npy_shape_numel(const struct as_shape *shape)
{
    int64_t count = 1;
    for (int d = 0; d < shape->rank; d++)
        if (__builtin_mul_overflow(count, shape->sides[d], &count))
            count = INT64_MAX;
    return count;
}

bool as_npy_recognise(const char *start, size_t length)
{
    return length >= MAGIC_BYTES && memcmp(start, MAGIC, MAGIC_BYTES) == 0;
}

/* The header is a Python dictionary. This is where a key's value starts, or an empty string. */
static const char *value_of(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static bool parse_shape(const char *text, struct as_shape *shape, struct as_error *err)
{
    bool ok = *text++ == '(';
    for (shape->rank = 0; ok && *(text += strspn(text, ", L")) != ')'; shape->rank++) {
        char *end;
        if (shape->rank == AS_NPY_MAX_RANK)
            return as_fail(err, AS_TOO_LARGE, "it has over %d dimensions", AS_NPY_MAX_RANK);
        shape->sides[shape->rank] = strtoll(text, &end, 10);
        ok = end > text && shape->sides[shape->rank] >= 0;
        text = end;
    }
    return ok || as_fail(err, AS_BAD_INPUT, "its header has no readable shape");
}

static bool parse_header(const char *header, struct as_shape *shape, struct layout *layout,
                         struct as_error *err)
{
    const char *type = value_of(header, "descr");
    if (!*type || !strchr("<>=", type[0]) || type[1] != 'f' || !type[2] || !strchr("248", type[2]))
        return as_fail(err, AS_BAD_INPUT,
                       "its type is %.*s; it must be float16, float32 or float64",
                       (int)AS_MIN(strcspn(type, "'\""), 20), type);
    *layout = (struct layout){(size_t)(type[2] - '0'), type[0] == '>',
                              *value_of(header, "fortran_order") == 'T'};
    return parse_shape(value_of(header, "shape"), shape, err);
}

static bool read_header(struct as_input *input, struct as_shape *shape, struct layout *layout,
                        struct as_error *err)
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
    const bool ok =
        as_input_read(input, &length, version == 1 ? 2 : 4, err) &&
        (length <= MOST_HEADER_BYTES || as_fail(err, AS_BAD_INPUT, "its header is too long")) &&
        AS_NEW(header, length + 1, err) && as_input_read(input, header, length, err) &&
        parse_header(header, shape, layout, err);
    free(header);
    return ok;
}

static float element(const char *bytes, struct layout layout)
{
    char little[sizeof(double)];
    for (size_t i = 0; i < layout.size; i++)
        little[i] = bytes[layout.is_big_endian ? layout.size - 1 - i : i];
    return as_element_to_float(little, layout.size == 2 ? AS_F16 : layout.size == 4 ? AS_F32 : AS_F64, 0);
}

/* Where the element that Fortran's order has at a position stands in C's. */
static int64_t c_position(const struct as_shape *shape, int64_t position)
{
    int64_t at = 0;
    for (int d = 0; d < shape->rank; position /= shape->sides[d++])
        at = at * shape->sides[d] + position % shape->sides[d];
    return at;
}

bool as_npy_read(struct as_input *input, int64_t most, struct as_shape *shape, float **values,
                 struct as_error *err)
{
    enum { PIECE = 4096 };
    char bytes[PIECE * sizeof(double)];
    struct layout layout;
    *values = NULL;
    if (!read_header(input, shape, &layout, err))
        return strncmp(err->message, input->name, strlen(input->name)) != 0 &&
               as_fail_at(err, "%s", input->name);
    const int64_t count = as_npy_shape_numel(shape);
    if (count > most)
        return as_fail(err, AS_TOO_LARGE, "%s has over %" PRId64 " elements", input->name, most);
    if (!AS_NEW(*values, count, err))
        return as_fail_at(err, "%s claims %" PRId64 " elements", input->name, count);
    for (int64_t first = 0; first < count; first += PIECE) {
        const int64_t taken = AS_MIN(count - first, PIECE);
        if (!as_input_read(input, bytes, (size_t)taken * layout.size, err))
            return false;
        for (int64_t i = 0; i < taken; i++)
            (*values)[layout.is_fortran ? c_position(shape, first + i) : first + i] =
                element(bytes + (size_t)i * layout.size, layout);
    }
    return true;
}

bool as_npy_write(struct as_file *file, const struct as_shape *shape, const float *values,
                  struct as_error *err)
{
    enum { PREAMBLE = MAGIC_BYTES + 4 };
    struct as_text header = {0};
    as_text_puts(&header, "{'descr': '<f4', 'fortran_order': False, 'shape': (");
    for (int d = 0; d < shape->rank; d++)
        as_text_printf(&header, "%s%" PRId64, d ? ", " : "", shape->sides[d]);
    as_text_puts(&header, shape->rank == 1 ? ",), }" : "), }");
    as_text_printf(&header, "%*s\n", (int)(-(PREAMBLE + header.length + 1) % ALIGNMENT), "");
    const uint16_t length = (uint16_t)header.length;
    const bool ok =
        as_file_write(file, MAGIC "\1\0", MAGIC_BYTES + 2, err) &&
        as_file_write(file, &length, sizeof length, err) &&
        as_file_write_text(file, &header, err) &&
        as_file_write(file, values, (size_t)as_npy_shape_numel(shape) * sizeof *values, err);
    as_text_free(&header);
    return ok;
}
