/* Compares a data folder with the one that would replace it, so that no ids or edits are lost.
 *
 * The checksums file lists each text file as it was generated. A file that is not listed there has
 * been edited, and a new one that is listed is what an earlier command generated. */
#include "sharding/dataset/folder.h"

#include "core/random.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REMEDY "; choose another --out-dir, or replace it with --force"

static bool exists(const struct as_file_set *set, enum as_folder_file file)
{
    return faccessat(set->fd, set->names[file], F_OK, 0) == 0;
}

bool as_folder_check_owner(struct as_folder_writer *folder, const char *input, struct as_error *err)
{
    const struct as_file_set *set = &folder->set;
    char path[PATH_MAX];
    struct as_catalog old = {0};
    if (!as_path_join(path, set->folder, AS_CATALOG_FILE, err))
        return false;
    const bool has_source = as_catalog_load(&old, path, NULL, &(struct as_error){0}) && old.source;
    folder->was_imported = has_source && strcmp(old.source, AS_SYNTHETIC_SOURCE) != 0;
    folder->was_ours =
        has_source || exists(set, AS_FOLDER_CHECKSUMS) || exists(set, AS_FOLDER_UNFINISHED);
    as_catalog_free(&old);
    if (folder->options->force)
        return true;
    for (enum as_folder_file i = 0; i < AS_FOLDER_FILES; i++) {
        if (!as_path_join(path, set->folder, set->names[i], err))
            return false;
        if (input && as_path_same(input, path))
            return as_fail(err, AS_IO,
                           "%s is part of the folder that it would replace, and the rest of that "
                           "would be lost; choose another --out-dir",
                           path);
        if (!folder->was_ours && exists(set, i))
            return as_fail(err, AS_IO,
                           "%s exists, and is not part of a folder that autoshard made" REMEDY,
                           path);
    }
    if (input && exists(set, AS_FOLDER_TRACE)) /* reading the input may take hours */
        as_warn(folder->observer, "%s has a trace, which other ids replace only with --force",
                set->folder);
    return true;
}

/* The trace and the vocabulary */

static bool have_same_bytes(const int fds[2], const int64_t starts[2], int64_t size)
{
    char blocks[2][1 << 15];
    struct as_error ignored;
    for (int64_t at = 0; at < size; at += (int64_t)sizeof *blocks) {
        const size_t length = (size_t)AS_MIN(size - at, (int64_t)sizeof *blocks);
        if (!as_read_at(fds[0], starts[0] + at, blocks[0], length, &ignored) ||
            !as_read_at(fds[1], starts[1] + at, blocks[1], length, &ignored) ||
            memcmp(blocks[0], blocks[1], length) != 0)
            return false;
    }
    return true;
}

/* Compares two safetensors files. Releases may write different headers for the same tensors. */
static bool have_same_tensors(const int fds[2], bool *have_same_header)
{
    int64_t starts[2], sizes[2];
    for (int i = 0; i < 2; i++) {
        struct stat status;
        uint32_t header_bytes;
        if (fstat(fds[i], &status) != 0 ||
            !as_read_at(fds[i], 0, &header_bytes, sizeof header_bytes, &(struct as_error){0}))
            return false;
        starts[i] = (int64_t)sizeof(uint64_t) + header_bytes;
        sizes[i] = status.st_size - starts[i];
    }
    *have_same_header = have_same_bytes(fds, (int64_t[2]){0}, starts[0]);
    return sizes[0] == sizes[1] && have_same_bytes(fds, starts, sizes[0]);
}

static bool check_tensors(struct as_file_set *set, enum as_folder_file i, struct as_error *err)
{
    if (!exists(set, i))
        return true;
    const int old = openat(set->fd, set->names[i], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    const bool is_same = old >= 0 && set->files[i].is_open &&
                         have_same_tensors((int[]){old, set->files[i].fd}, &set->is_kept[i]);
    if (old >= 0)
        close(old);
    return is_same || as_fail(err, AS_IO, "%s holds another %s, which would be lost" REMEDY,
                              set->folder, i == AS_FOLDER_TRACE ? "trace" : "vocabulary");
}

/* The text files */

struct checksum_line {
    char text[96];
};

static struct checksum_line checksum_line(const char *name, const struct as_strbuf *text)
{
    struct checksum_line line;
    snprintf(line.text, sizeof line.text, "%016" PRIx64 "  %s\n",
             as_hash_bytes(as_strbuf_cstr(text), text->length), name);
    return line;
}

void as_folder_emit_checksums(const struct as_file_set *set, struct as_strbuf *texts)
{
    for (enum as_folder_file i = AS_FOLDER_TRAIN; i <= AS_FOLDER_CATALOG; i++)
        as_strbuf_puts(&texts[AS_FOLDER_CHECKSUMS], checksum_line(set->names[i], &texts[i]).text);
}

static bool is_listed(const struct as_strbuf *checksums, const char *name,
                      const struct as_strbuf *text)
{
    return strstr(as_strbuf_cstr(checksums), checksum_line(name, text).text) != NULL;
}

static bool is_same_text(const struct as_strbuf *a, const struct as_strbuf *b)
{
    return a->length == b->length && memcmp(as_strbuf_cstr(a), as_strbuf_cstr(b), a->length) == 0;
}

/* A missing file is read as empty. */
static bool read_old_text(const struct as_file_set *set, enum as_folder_file i,
                          struct as_strbuf *text, struct as_error *err)
{
    char path[PATH_MAX];
    return !exists(set, i) || (as_path_join(path, set->folder, set->names[i], err) &&
                               as_input_read_text(path, 4 * AS_GIB, text, err));
}

/* An edit stays if the command generates the same file, and the same tables, as before the edit. */
static bool check_text(struct as_folder_writer *folder, enum as_folder_file i,
                       const struct as_strbuf *texts, const struct as_strbuf *checksums,
                       struct as_error *err)
{
    struct as_file_set *set = &folder->set;
    const char *name = set->names[i];
    struct as_strbuf old = {0};
    if (!exists(set, i))
        return true;
    const bool is_read = read_old_text(set, i, &old, &(struct as_error){0}),
               is_same = is_read && is_same_text(&old, &texts[i]);
    folder->is_edited[i] = !is_same && !(is_read && is_listed(checksums, name, &old));
    set->is_kept[i] = is_same || folder->is_edited[i];
    as_strbuf_free(&old);
    return !folder->is_edited[i] ||
           (is_listed(checksums, name, &texts[i]) &&
            is_listed(checksums, AS_CATALOG_FILE, &texts[AS_FOLDER_CATALOG])) ||
           as_fail(err, AS_IO, "%s %s edits to %s, which would be lost" REMEDY, set->folder,
                   checksums->length ? "holds" : "may hold", name);
}

bool as_folder_choose_kept(struct as_folder_writer *folder, const struct as_strbuf *texts,
                           struct as_error *err)
{
    struct as_file_set *set = &folder->set;
    struct as_strbuf checksums = {0};
    bool ok = check_tensors(set, AS_FOLDER_TRACE, err) &&
              check_tensors(set, AS_FOLDER_VOCABULARY, err) &&
              read_old_text(set, AS_FOLDER_CHECKSUMS, &checksums, err) &&
              check_text(folder, AS_FOLDER_CATALOG, texts, &checksums, err);
    for (enum as_folder_file i = AS_FOLDER_TRAIN; ok && i < AS_FOLDER_CATALOG; i++)
        ok = check_text(folder, i, texts, &checksums, err);
    set->is_kept[AS_FOLDER_CHECKSUMS] = is_same_text(&checksums, &texts[AS_FOLDER_CHECKSUMS]);
    as_strbuf_free(&checksums);
    return ok &&
           (!folder->was_imported || strcmp(folder->catalog.source, AS_SYNTHETIC_SOURCE) != 0 ||
            as_fail(err, AS_IO, "%s holds imported tables, which would be lost" REMEDY,
                    set->folder));
}
