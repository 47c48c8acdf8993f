/* Our own plug-ins. Each exports one table, whose first member is its version, an int. */
#ifndef AS_CORE_PLUGIN_H
#define AS_CORE_PLUGIN_H

#include "core/error.h"

struct as_plugin_kind {
    const char *name, *symbol;
    int version;
    bool is_global; /* libraries that are loaded later see its symbols */
};

/* The table, or NULL. A plug-in is never closed, since it may keep threads and exit handlers. */
const void *as_plugin_load(const struct as_plugin_kind *kind, const char *path,
                           struct as_error *err);

#endif
