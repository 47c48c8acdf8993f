#include "sharding/dataset/location.h"

#include "core/machine.h"
#include "sharding/dataset/folder.h"

#include <stdlib.h>
#include <string.h>

static bool try_folder(struct as_task_location *at, const char *folder, const char *name)
{
    struct as_error too_long;
    if (!as_path_join(at->task_path, folder, name, &too_long) || !as_path_exists(at->task_path))
        return false;
    as_path_folder(at->folder, at->task_path);
    return true;
}

static bool try_sample(struct as_task_location *at, const char *name, const struct as_observer *observer,
                       struct as_error *err)
{
    struct as_pool pool = {0};
    char folder[PATH_MAX];
    const char *installed = as_machine_installed("share/autoshard/sample", &pool, err);
    if (installed)
        snprintf(folder, sizeof folder, "%s", installed);
    as_pool_clear(&pool);
    if (!installed)
        return false;
    if (!try_folder(at, folder, AS_CATALOG_FILE))
        return as_fail(err, AS_IO, "%s is not here, and the built-in sample is missing from %s",
                       name, folder);
    if (strchr(name, '/') || !try_folder(at, folder, name))
        return as_fail(err, AS_IO,
                       "%s is neither here nor in " AS_DEFAULT_FOLDER
                       "; name its folder with --data-dir",
                       name);
    at->is_sample = true;
    as_notice(observer,
              "no %s here or in " AS_DEFAULT_FOLDER "; using the built-in synthetic sample", name);
    return true;
}

/* A task file that is given by its path may borrow the named folder's tables, if it has none. */
static void take_path(struct as_task_location *at, const char *name, const char *named,
                      const struct as_observer *observer)
{
    char beside[PATH_MAX];
    as_path_folder(beside, name);
    if (!named || try_folder(at, beside, AS_CATALOG_FILE))
        as_path_folder(at->folder, name);
    else
        snprintf(at->folder, sizeof at->folder, "%s", named);
    snprintf(at->task_path, sizeof at->task_path, "%s", name);
    if (named && !as_path_same(at->folder, named))
        as_notice(observer, "using %s and the tables beside it, not those in %s", name, named);
}

bool as_locate_tasks(struct as_task_location *at, const char *name, const char *named, const char *list,
               const struct as_observer *observer, struct as_error *err)
{
    at->is_sample = false;
    if (!named && (named = getenv("AS_DATA_DIR")) && !*named)
        named = NULL;
    if (name && as_path_is_folder(name))
        return as_fail(err, AS_BAD_INPUT,
                       "%s is a folder; name a task file in it, such as test.txt", name);
    if (name && strcmp(name, "-") != 0 && as_path_exists(name)) {
        take_path(at, name, named, observer);
        return true;
    }
    if (!name || strcmp(name, "-") == 0) {
        if (list) {
            take_path(at, list, NULL, observer);
            return true;
        }
        name = AS_CATALOG_FILE;
        if (!named && try_folder(at, ".", name))
            return true;
    }
    if (named && !as_path_is_folder(named))
        return as_fail(err, AS_IO, "%s is not here, and there is no folder %s", name, named);
    if (named && try_folder(at, named, name))
        return true;
    if (try_folder(at, AS_DEFAULT_FOLDER, name)) {
        if (named)
            as_notice(observer, "%s has no %s; using the one in " AS_DEFAULT_FOLDER, named, name);
        return true;
    }
    if (named)
        return as_fail(err, AS_IO, "%s is neither here nor in %s", name, named);
    return try_sample(at, name, observer, err);
}
