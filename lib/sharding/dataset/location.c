/* Searches for a task file by path, in the data folders, and then in the built-in sample. */
#include "sharding/dataset/location.h"

#include "core/file.h"
#include "core/machine.h"
#include "sharding/dataset/dataset.h"

#include <stdlib.h>
#include <string.h>

static bool try_folder(struct as_task_location *location, const char *folder, const char *name)
{
    struct as_error too_long;
    if (!as_path_join(location->task_path, folder, name, &too_long) ||
        !as_path_exists(location->task_path))
        return false;
    as_path_folder(location->folder, location->task_path);
    return true;
}

static bool try_sample(struct as_task_location *location, const char *name,
                       const struct as_observer *observer, struct as_error *err)
{
    struct as_mem_arena arena = {0};
    char folder[PATH_MAX];
    const char *installed = as_install_path("share/autoshard/sample", &arena, err);
    if (installed)
        snprintf(folder, sizeof folder, "%s", installed);
    as_mem_arena_clear(&arena);
    if (!installed)
        return false;
    if (!try_folder(location, folder, AS_CATALOG_FILE))
        return as_fail(err, AS_IO, "%s is not here, and the built-in sample is missing from %s",
                       name, folder);
    if (strchr(name, '/') || !try_folder(location, folder, name))
        return as_fail(err, AS_IO,
                       "%s is neither here nor in " AS_DEFAULT_FOLDER
                       "; name its folder with --data-dir",
                       name);
    location->is_sample = true;
    as_warn(observer, "no %s here or in " AS_DEFAULT_FOLDER "; using the built-in synthetic sample",
            name);
    return true;
}

/* A task file given by its path uses the tables beside it, or if there are none, those in
 * `data_dir`. */
static void use_path(struct as_task_location *location, const char *name, const char *data_dir,
                     const struct as_observer *observer)
{
    char beside[PATH_MAX];
    as_path_folder(beside, name);
    if (!data_dir || try_folder(location, beside, AS_CATALOG_FILE))
        as_path_folder(location->folder, name);
    else
        snprintf(location->folder, sizeof location->folder, "%s", data_dir);
    snprintf(location->task_path, sizeof location->task_path, "%s", name);
    if (data_dir && !as_path_same(location->folder, data_dir))
        as_warn(observer, "using %s and the tables beside it, not those in %s", name, data_dir);
}

bool as_locate_tasks(struct as_task_location *location, const char *name, const char *data_dir,
                     const char *catalog_path, const struct as_observer *observer,
                     struct as_error *err)
{
    location->is_sample = false;
    if (!data_dir && (data_dir = getenv("AS_DATA_DIR")) && !*data_dir)
        data_dir = NULL;
    if (name && as_path_is_folder(name))
        return as_fail(err, AS_BAD_INPUT,
                       "%s is a folder; name a task file in it, such as test.txt", name);
    if (name && strcmp(name, "-") != 0 && as_path_exists(name)) {
        use_path(location, name, data_dir, observer);
        return true;
    }
    if (!name || strcmp(name, "-") == 0) {
        if (catalog_path) {
            use_path(location, catalog_path, NULL, observer);
            return true;
        }
        name = AS_CATALOG_FILE;
        if (!data_dir && try_folder(location, ".", name))
            return true;
    }
    if (data_dir && !as_path_is_folder(data_dir))
        return as_fail(err, AS_IO, "%s is not here, and there is no folder %s", name, data_dir);
    if (data_dir && try_folder(location, data_dir, name))
        return true;
    if (try_folder(location, AS_DEFAULT_FOLDER, name)) {
        if (data_dir)
            as_warn(observer, "%s has no %s; using the one in " AS_DEFAULT_FOLDER, data_dir, name);
        return true;
    }
    if (data_dir)
        return as_fail(err, AS_IO, "%s is neither here nor in %s", name, data_dir);
    return try_sample(location, name, observer, err);
}
