/* Fuzzes .npy and .npz files, gzipped or not. An accepted array of floats must survive a round trip
 * through our writer unchanged. Arrays of ids are imported both whole and in place. */
#include "formats/npy.h"
#include "importing.h"

#include <fcntl.h>

static bool load(const char *path, struct as_npy_shape *shape, float **values)
{
    struct as_input input;
    const bool ok = as_input_open(&input, path, &why) && as_input_fill(&input, 16, &why) &&
                    as_npy_read(&input, 1 << 16, shape, values, &why);
    as_input_close(&input);
    return ok;
}

void try_input(const char *bytes, size_t length)
{
    struct as_npy_shape shape = {0}, again = {0};
    float *values = NULL, *values_again = NULL;
    struct as_import_options import = {.path = file_of(bytes, length)};
    try_import(import);
    import.tables.num_embeddings = 7;
    try_import(import);
    if (accepted(load(file_of(bytes, length), &shape, &values))) {
        const char *path = file_of("", 0);
        struct as_file file = {.is_open = true, .fd = open(path, O_WRONLY | O_CLOEXEC)};
        INSIST(as_npy_write(&file, &shape, values, &why) && load(path, &again, &values_again));
        as_file_discard(&file);
        INSIST(shape.rank == again.rank && memcmp(shape.dims, again.dims, sizeof shape.dims) == 0);
        const size_t size = (size_t)as_npy_shape_numel(&shape) * sizeof *values;
        INSIST(memcmp((void *)values, (void *)values_again, size) == 0);
    }
    free(values);
    free(values_again);
}
