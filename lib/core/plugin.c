#include "core/plugin.h"

#include <dlfcn.h>

const void *as_plugin_load(const struct as_plugin_kind *kind, const char *path,
                           struct as_error *err)
{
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
