/* Walks the cgroup hierarchies that /proc/self/cgroup lists. */
#include "core/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

static bool has_controller(char *controllers, const char *controller)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), controller) == 0)
            return true;
    return false;
}

void as_cgroup_walk(const char *root, const char *controller, as_cgroup_visit *visit, void *context)
{
    char line[PATH_MAX], folder[2 * PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file)) { /* 0::/a/b, or 4:cpu,cpuacct:/a/b */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        const int version = group && *controllers ? 1 : 2;
        if (!group || (version == 1 && !has_controller(controllers, controller)))
            continue;
        snprintf(folder, PATH_MAX, "%s/sys/fs/cgroup%s%s", root, version == 1 ? "/" : "",
                 version == 1 ? controller : "");
        const size_t top = strlen(folder);
        snprintf(folder + top, PATH_MAX, "%s", strcmp(group, "/") == 0 ? "" : group);
        for (; strlen(folder) >= top; *strrchr(folder, '/') = '\0')
            visit(context, folder, version);
    }
    fclose(file);
}
