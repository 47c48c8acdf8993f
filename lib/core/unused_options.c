/* Warns about typed options that have no effect. */
#include "core/unused_options.h"

#include "core/names.h"

void as_warn_unused(const struct as_observer *observer, const char *const *names, const char *when)
{
    for (const char *const *typed = observer ? observer->options : NULL; typed && *typed; typed++)
        if (as_name_is_among(*typed, names))
            as_warn(observer, "--%s has no effect %s", *typed, when);
}
