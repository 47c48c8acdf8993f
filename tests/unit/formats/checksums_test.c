/* The checksums in our safetensors files. */
#include "formats/safetensors.h"
#include "tests/check.h"

enum { COUNT = 200003, PIECE = 7001 }; /* 32 blocks, which end inside elements and pieces */

/* Writes the tensor x in pieces, and then zeroes one element in the file. */
static struct as_safetensors *open_damaged(int64_t element)
{
    static uint32_t values[COUNT];
    const char *path = check_path("x.safetensors");
    struct as_safetensors_writer writer;
    struct as_file file;
    for (uint32_t i = 0; i < COUNT; i++)
        values[i] = ~i;
    CHECK_OK(as_file_create(&file, path, &err));
    as_safetensors_begin(&writer, &file, "thing", 1, 2);
    CHECK_OK(as_safetensors_add_vector(&writer, "empty", AS_U32, 0, values, &err));
    as_safetensors_declare(
        &writer, &(struct as_tensor){.name = "x", .dtype = AS_U32, .rank = 1, .shape = {COUNT}});
    for (size_t at = 0; at < COUNT; at += PIECE)
        CHECK_OK(as_safetensors_write(&writer, values + at, 4 * AS_MIN(PIECE, COUNT - at), &err));
    CHECK_OK(as_safetensors_finish(&writer, &err) &&
             as_file_write_at(&file, file.size - 4 * (COUNT - element), &(uint32_t){0}, 4, &err) &&
             as_file_commit(&file, &err));
    as_safetensors_writer_free(&writer);
    as_file_discard(&file);
    return as_safetensors_open(path, "thing", 1, &err);
}

static bool verify(const struct as_tensor *x, int64_t first, int64_t end, uint32_t *verified)
{
    return as_safetensors_verify(x, (struct as_range){.first = first, .end = end}, verified, &err);
}

TEST(checksums_find_damage_and_read_only_the_blocks_that_are_asked_for)
{
    enum { BLOCK = COUNT / AS_MAX_CHECKSUMS + 1 };
    static const int64_t elements[] = {0, BLOCK - 1, BLOCK, COUNT / 2, COUNT - 1};
    for (size_t i = 0; i < AS_COUNT(elements); i++) {
        const int64_t at = elements[i];
        uint32_t verified = 0;
        struct as_safetensors *file = open_damaged(at);
        CHECK_OK(file && as_safetensors_get(file, "empty", AS_U32, 1, &err));
        const struct as_tensor *x = as_safetensors_find(file, "x", AS_U32, 1, &err);
        CHECK_OK(verify(x, 0, at - BLOCK, &verified) &&
                 verify(x, at + 1 + BLOCK, COUNT, &verified));
        CHECK(__builtin_popcount(verified) >= AS_MAX_CHECKSUMS - 2);
        CHECK_FAILS(verify(x, at, at + 1, &verified), "tensor x is damaged");
        CHECK_FAILS(as_safetensors_get(file, "x", AS_U32, 1, &err), "tensor x is damaged");
        as_safetensors_close(file);
    }
}
