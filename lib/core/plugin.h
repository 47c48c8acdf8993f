/* Loads autoshard's own plug-ins. Each exports one table, whose first member is an int version. */
#ifndef AS_CORE_PLUGIN_H
#define AS_CORE_PLUGIN_H

#include "core/error.h"

struct as_plugin_kind {
    const char *name, *symbol;
    int version;
    const char *file;
    const char *remedy; /* for when the file is missing */
    bool falls_back;    /* use the installed file if $AS_PLUGIN_DIR lacks it */
    bool is_global;     /* libraries that are loaded later see its symbols */
};

/* Returns the plug-in's table, or NULL. It is loaded from $AS_PLUGIN_DIR if that is set, and
 * otherwise from the lib/autoshard of this installation or of another on $PATH. A plug-in is never
 * closed, since it may own threads and exit handlers. */
const void *as_plugin_load(const struct as_plugin_kind *kind, struct as_error *err);

#endif
