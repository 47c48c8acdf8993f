/* Calls an observer's callbacks, where it has them. */
#include "core/observer.h"

#include <stdarg.h>
#include <stdio.h>

void as_warn(const struct as_observer *observer, const char *format, ...)
{
    if (!observer || !observer->warn)
        return;
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    observer->warn(observer->context, message);
}

void as_failure(const struct as_observer *observer, const struct as_error *error)
{
    if (observer && observer->failure)
        observer->failure(observer->context, error);
}

void as_progress(const struct as_observer *observer, const char *what, double fraction)
{
    if (observer && observer->progress)
        observer->progress(observer->context, what, fraction);
}
