/* Finds a plug-in, opens it with dlopen and checks its version. */
#include "core/plugin.h"

#include "core/file.h"
#include "core/machine.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* The commands that pip installs have no plug-ins, and may hide those of make install. */
static bool find_on_path(const char *file, char path[PATH_MAX])
{
    char candidate[PATH_MAX];
    for (const char *bin = getenv("PATH"); bin && *bin; bin += *bin == ':') {
        const int length = (int)strcspn(bin, ":");
        snprintf(candidate, sizeof candidate, "%.*s/../lib/autoshard/%s", length, bin, file);
        if (*bin == '/' && as_path_exists(candidate))
            return memcpy(path, candidate, sizeof candidate);
        bin += length;
    }
    return false;
}

static bool find_plugin(const struct as_plugin_kind *kind, char path[PATH_MAX],
                        struct as_error *err)
{
    struct as_mem_arena arena = {0};
    const char *folder = getenv("AS_PLUGIN_DIR");
    const bool has_override = folder && *folder;
    bool ok = !has_override || as_path_join(path, folder, kind->file, err);
    const bool is_installed = ok && (!has_override || (kind->falls_back && !as_path_exists(path)));
    if (is_installed)
        ok = (folder = as_install_path("lib/autoshard", &arena, err)) &&
             as_path_join(path, folder, kind->file, err);
    as_mem_arena_clear(&arena);
    return ok && (as_path_exists(path) || (is_installed && find_on_path(kind->file, path)) ||
                  as_fail(err, AS_DEVICE, "%s is missing; %s", path, kind->remedy));
}

const void *as_plugin_load(const struct as_plugin_kind *kind, struct as_error *err)
{
    char path[PATH_MAX];
    if (!find_plugin(kind, path, err))
        return NULL;
    void *library = dlopen(path, RTLD_NOW | (kind->is_global ? RTLD_GLOBAL : RTLD_LOCAL));
    const int *version = library ? dlsym(library, kind->symbol) : NULL;
    if (!version)
        as_error_set(err, AS_DEVICE, "cannot load the %s plug-in: %s", kind->name, dlerror());
    else if (*version != kind->version)
        as_error_set(err, AS_DEVICE, "%s has interface version %d, not %d; reinstall it", path,
                     *version, kind->version);
    else
        return version;
    return NULL;
}
