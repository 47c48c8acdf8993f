/* Callbacks through which library code reports to the user. A NULL observer ignores everything. */
#ifndef AS_CORE_OBSERVER_H
#define AS_CORE_OBSERVER_H

#include "core/error.h"

struct as_observer {
    /* A warning: the work continues as requested. */
    void (*warn)(void *context, const char *message);
    /* One record failed, and the others continue. */
    void (*failure)(void *context, const struct as_error *error);
    /* `fraction` of `what` is done. The last call passes 1. */
    void (*progress)(void *context, const char *what, double fraction);
    void *context;
    /* The NULL-terminated names of the options that the user typed. May be NULL. */
    const char *const *options;
};

void as_warn(const struct as_observer *observer, const char *format, ...) AS_PRINTF(2);
void as_failure(const struct as_observer *observer, const struct as_error *error);
void as_progress(const struct as_observer *observer, const char *what, double fraction);

#endif
