/* Finds the files of ids in a folder of preprocessed Criteo data. */
#include "sharding/dataset/import.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

struct folder_listing {
    const char *path;
    struct dirent **entries;
    int count;
};

/* Returns the position of the first match from `start` on, or else the number of entries. */
static int find(struct folder_listing folder, int start, const char *pattern)
{
    while (start < folder.count &&
           fnmatch(pattern, folder.entries[start]->d_name, FNM_EXTMATCH | FNM_PERIOD) != 0)
        start++;
    return start;
}

/* Each step of the preprocessing writes another kind of file. Only the latest kind is taken. */
static bool choose_files(struct folder_listing folder, struct as_mem_arena *arena,
                         struct as_list *paths, const struct as_observer *observer,
                         struct as_error *err)
{
    static const char *const kinds[] = {"*sparse_multi_hot.npz?(.gz)",
                                        "*sparse_contig_freq.npy?(.gz)", "*sparse.npy?(.gz)"};
    if (!AS_ARENA_NEW(arena, paths->items, folder.count, err))
        return false;
    for (size_t k = 0; k < AS_COUNT(kinds); k++) {
        int at = find(folder, 0, kinds[k]);
        if (at < folder.count && paths->count > 0) {
            as_warn(observer, "leaving out %s and its like, since %s is further preprocessed",
                    folder.entries[at]->d_name, paths->items[0]);
            continue;
        }
        for (; at < folder.count; at = find(folder, at + 1, kinds[k])) {
            char path[PATH_MAX];
            if (!as_path_join(path, folder.path, folder.entries[at]->d_name, err) ||
                !(paths->items[paths->count++] = as_mem_arena_copy(arena, path, strlen(path), err)))
                return false;
        }
    }
    if (paths->count == 0 && find(folder, 0, "*.parquet") < folder.count)
        return as_import_refuse_parquet(folder.path, err);
    return paths->count > 0 ||
           as_fail(err, AS_BAD_INPUT,
                   "%s is a folder with no day_N_sparse.npy or day_N_sparse_multi_hot.npz; name "
                   "the file to import",
                   folder.path);
}

bool as_criteo_find_files(const char *path, struct as_mem_arena *arena, struct as_list *paths,
                          const struct as_observer *observer, struct as_error *err)
{
    struct folder_listing folder = {.path = path};
    *paths = (struct as_list){0};
    if ((folder.count = scandir(path, &folder.entries, NULL, versionsort)) < 0)
        return as_fail_errno(err, "%s", path);
    const bool ok = choose_files(folder, arena, paths, observer, err);
    for (int i = 0; i < folder.count; i++)
        free(folder.entries[i]);
    free(folder.entries);
    return ok;
}
