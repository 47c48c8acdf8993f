/* Steps through the members of an .npz file, and gives each a reader of .npy. */
#include "formats/npz.h"

#include "formats/zip.h"

#include <errno.h>
#include <unistd.h>

#define SUFFIX ".npy"

bool as_npz_recognise(const char *start, size_t length)
{
    enum { NAME_LENGTH_AT = 26, NAME_AT = 30 }; /* in the first member's header */
    uint16_t name_length;
    if (!as_zip_recognise(start, length) || length < NAME_AT)
        return false;
    memcpy(&name_length, start + NAME_LENGTH_AT, sizeof name_length);
    const size_t end = NAME_AT + (size_t)name_length;
    return end <= length && memcmp(start + end - strlen(SUFFIX), SUFFIX, strlen(SUFFIX)) == 0;
}

/* libarchive's callback for a pipe or a gzipped file. */
static la_ssize_t next_block(struct archive *zip, void *context, const void **block)
{
    struct as_input *input = context;
    struct as_error err;
    if (!as_input_fill(input, 1, &err)) {
        archive_set_error(zip, EIO, "%s", err.message);
        return -1;
    }
    const size_t length = as_input_available(input);
    *block = input->next;
    input->next = input->end;
    return (la_ssize_t)length;
}

static bool fail(const struct as_npz *npz, struct as_error *err)
{
    return as_zip_fail(npz->zip, err) || as_fail_at(err, "%s", npz->input->name);
}

bool as_npz_open(struct as_npz *npz, struct as_input *input, bool may_skip, struct as_error *err)
{
    const int fd = as_input_seekable(input);
    struct archive *zip = archive_read_new();
    *npz = (struct as_npz){.input = input, .zip = zip, .may_skip = may_skip && fd >= 0};
    if (!zip)
        return as_fail(err, AS_TOO_LARGE, "out of memory");
    const bool ok = fd >= 0
                        ? lseek(fd, 0, SEEK_SET) == 0 &&
                              archive_read_support_format_zip_seekable(zip) == ARCHIVE_OK &&
                              archive_read_open_fd(zip, fd, 1 << 16) == ARCHIVE_OK
                        : archive_read_support_format_zip_streamable(zip) == ARCHIVE_OK &&
                              archive_read_open(zip, input, NULL, next_block, NULL) == ARCHIVE_OK;
    return ok || fail(npz, err);
}

static bool read_member(void *source, void *bytes, size_t size, struct as_error *err)
{
    const struct as_npz *npz = source;
    for (size_t done = 0; done < size;) {
        const la_ssize_t got = archive_read_data(npz->zip, (char *)bytes + done, size - done);
        if (got < 0)
            return fail(npz, err);
        if (got == 0)
            return as_fail(err, AS_BAD_INPUT, "%s: it is shorter than its shape", npz->name);
        done += (size_t)got;
    }
    return true;
}

/* If the file has .npy's magic string where a member's data start, that member is not deflated. */
static bool is_stored(int fd, int64_t position)
{
    char start[8];
    struct as_error ignored;
    return as_read_at(fd, position, start, sizeof start, &ignored) &&
           as_npy_recognise(start, sizeof start);
}

static bool open_member(struct as_npz *npz, struct archive_entry *entry, struct as_error *err)
{
    const char *path = archive_entry_pathname(entry), *suffix = path ? strstr(path, SUFFIX) : NULL;
    const int64_t position = archive_filter_bytes(npz->zip, 0);
    const int fd = as_input_seekable(npz->input);
    if (!suffix)
        return as_fail(err, AS_BAD_INPUT,
                       "%s: a member is not an array, so np.savez did not write it",
                       npz->input->name);
    snprintf(npz->key, sizeof npz->key, "%.*s", (int)(suffix - path), path);
    snprintf(npz->name, sizeof npz->name, "%s: array %s", npz->input->name, npz->key);
    npz->array = (struct as_npy_reader){.name = npz->name, .read = read_member, .source = npz};
    if (npz->may_skip && is_stored(fd, position))
        as_npy_read_in_place(&npz->array, fd, position, archive_entry_size(entry));
    return as_npy_read_header(&npz->array, err);
}

enum as_next as_npz_next(struct as_npz *npz, struct as_error *err)
{
    struct archive_entry *entry;
    /* libarchive compares a member's checksum when a read meets its end. */
    const bool is_intact = !npz->array.read || archive_read_data(npz->zip, &(char){0}, 1) >= 0;
    const int status = is_intact ? archive_read_next_header(npz->zip, &entry) : ARCHIVE_FATAL;
    if (status == ARCHIVE_EOF)
        return AS_NEXT_END;
    const bool ok = status == ARCHIVE_OK || status == ARCHIVE_WARN ? open_member(npz, entry, err)
                                                                   : fail(npz, err);
    return ok ? AS_NEXT_ITEM : AS_NEXT_FAILED;
}

void as_npz_close(struct as_npz *npz)
{
    archive_read_free(npz->zip);
    npz->zip = NULL;
}
