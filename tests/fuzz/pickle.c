/* Fuzzes pickles, alone and in the containers of torch.save. A file that opens must contain all its
 * storages. */
#include "tensor_files.h"

/* Reads consecutive pickles, as at the start of a legacy container. */
static void try_pickles(const char *bytes, size_t length)
{
    struct as_pickle pickle = {0};
    size_t at = 0, used = 0;
    for (; accepted(as_pickle_read(&pickle, bytes + at, length - at, &used, &why)); at += used)
        INSIST(used > 0 && used <= length - at);
    as_pickle_free(&pickle);
}

static bool try_container(const char *path)
{
    struct as_input input;
    struct as_torch_file file = {0};
    const bool ok = accepted(as_input_open(&input, path, &why) &&
                             as_torch_open(&file, &input, &(struct as_torch_options){0}, &why));
    for (size_t i = 0; ok && i < file.pickle.nstorages; i++) {
        const struct as_torch_storage *storage = file.pickle.storages[i];
        INSIST(storage->position + storage->count * storage->element_bytes <= file.size);
    }
    as_torch_close(&file);
    as_input_close(&input);
    return ok;
}

void try_input(const char *bytes, size_t length)
{
    const char *path = file_of(bytes, length);
    try_pickles(bytes, length);
    if (try_container(path)) {
        try_trace(path);
        try_weights(path);
    }
}
