/* Our own plug-ins. Each exports one table, whose first member is its version, an int. */
#ifndef AS_CORE_PLUGIN_H
#define AS_CORE_PLUGIN_H

#include "core/error.h"

struct as_plugin_kind {
    const char *name, *symbol;
    int version;
    const char *file;
    const char *remedy; /* for when the file is missing */
    bool falls_back;    /* to the installed one, if $AS_PLUGIN_DIR has none */
    bool is_global;     /* libraries that are loaded later see its symbols */
};

/* The table, or NULL; from $AS_PLUGIN_DIR if that is set, or else from lib/autoshard. A plug-in is
 * never closed, since it may keep threads and exit handlers. */
const void *as_plugin_load(const struct as_plugin_kind *kind, struct as_error *err);

#endif
