#include "core/plugin.h"

#include "core/file.h"
#include "core/machine.h"

#include <dlfcn.h>
#include <stdlib.h>

static bool find(const struct as_plugin_kind *kind, char path[PATH_MAX], struct as_error *err)
{
    struct as_mem_arena pool = {0};
    const char *folder = getenv("AS_PLUGIN_DIR");
    const bool is_named = folder && *folder;
    bool ok = !is_named || as_path_join(path, folder, kind->file, err);
    if (ok && (!is_named || (kind->falls_back && !as_path_exists(path))))
        ok = (folder = as_install_path("lib/autoshard", &pool, err)) &&
             as_path_join(path, folder, kind->file, err);
    as_mem_arena_clear(&pool);
    return ok && (as_path_exists(path) ||
                  as_fail(err, AS_DEVICE, "%s is missing; %s", path, kind->remedy));
}

const void *as_plugin_load(const struct as_plugin_kind *kind, struct as_error *err)
{
    char path[PATH_MAX];
    if (!find(kind, path, err))
        return NULL;
    void *library = dlopen(path, RTLD_NOW | (kind->is_global ? RTLD_GLOBAL : RTLD_LOCAL));
    const int *version = library ? dlsym(library, kind->symbol) : NULL;
    if (!version)
        as_error_set(err, AS_DEVICE, "cannot load the %s plug-in: %s", kind->name, dlerror());
    else if (*version != kind->version)
        as_error_set(err, AS_DEVICE, "%s has interface version %d, not %d; install it anew", path,
                     *version, kind->version);
    else
        return version;
    return NULL;
}
